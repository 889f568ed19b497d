#pragma once

#include "gpu/modules.h"
#include "gpu/pool.h"

namespace sluice::gpu {

// Throws, naming the cause, unless the device is there.
const DeviceInfo& info_of(Api api, int index);

// An open device and its pools. Thread-safe.
class Gpu {
 public:
  struct Limits {
    std::uint64_t device_bytes = 0;
    std::uint64_t pinned_bytes = 0;
  };

  // All who use a device at one time share it. Its pools may keep an eighth of its memory, and pin as much
  // of the host's, up to 1 GiB.
  static std::shared_ptr<Gpu> open(Api api, int index);

  Gpu(Api api, int index, Limits limits);

  Api api() const { return api_; }
  int index() const { return index_; }
  std::string name() const { return name_of(api_) + ":" + std::to_string(index_); }
  Driver& driver() const { return driver_; }
  Context& context() const { return *context_; }
  Pool& pool(Memory memory) const { return memory == Memory::kDevice ? *device_pool_ : *pinned_pool_; }

  // Device memory from the pool. Throws if there is no room.
  BufferPtr acquire(std::size_t bytes) const;
  // Device memory outside the pool, for a stage's whole life. Throws if there is no room.
  std::shared_ptr<void> allocate(std::size_t bytes) const;

 private:
  [[noreturn]] void refuse(std::size_t bytes) const;

  Api api_;
  int index_;
  Driver& driver_;
  std::shared_ptr<Context> context_;
  std::shared_ptr<Pool> device_pool_;
  std::shared_ptr<Pool> pinned_pool_;
};

}  // namespace sluice::gpu
