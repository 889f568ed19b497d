#pragma once

#include <cstdint>
#include <span>

#include "base/descriptor.h"

namespace sluice::python {

// Memory that this process and a Python stage's take turns with. Either may enlarge it, and neither can
// shrink it under the other.
class SharedFile {
 public:
  SharedFile();
  ~SharedFile();
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  int descriptor() const { return file_.get(); }

  // A range is valid until the next call. `to_read` throws if it lies outside the file.
  std::span<std::byte> to_write(std::uint64_t offset, std::uint64_t size);
  std::span<std::byte> to_read(std::uint64_t offset, std::uint64_t size);

  // Frees the pages from `offset` on.
  void discard_from(std::uint64_t offset);

 private:
  void map(std::uint64_t least_size);

  Descriptor file_;
  std::byte* start_ = nullptr;
  std::uint64_t size_ = 0;
};

}  // namespace sluice::python
