#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <optional>

#include "base/error.h"

namespace sluice {

// The allocator of CPU sessions, in place of ONNX Runtime's arenas, which never shrink and know no limit. A
// run's tensors come from the global BufferPool, so in a worker its outputs are born in shared memory.
OrtAllocator& pooled_allocator();

// While one lives, what that allocator gives on its thread is part of one run.
class RunMemory {
 public:
  explicit RunMemory(std::uint64_t max_bytes);
  ~RunMemory();
  RunMemory(const RunMemory&) = delete;
  RunMemory& operator=(const RunMemory&) = delete;

  std::uint64_t peak() const { return peak_; }

  // Why an allocation failed. ONNX Runtime passes on only the text of that, wrapped in its own.
  const std::optional<Error>& refusal() const { return refusal_; }

  std::shared_ptr<void> acquire(std::size_t bytes);
  void release(std::size_t bytes) { held_ -= std::min(held_, bytes); }

 private:
  std::uint64_t max_bytes_;
  std::uint64_t held_ = 0;
  std::uint64_t peak_ = 0;
  std::optional<Error> refusal_;
};

}  // namespace sluice
