#include "gpu/gpu.h"

#include <algorithm>
#include <stdexcept>

namespace sluice::gpu {

const DeviceInfo& info_of(Api api, int index) {
  const std::vector<DeviceInfo>& devices = driver_of(api).devices();
  if (index >= 0 && index < std::ssize(devices)) return devices[index];
  if (devices.empty()) throw std::runtime_error("the driver finds no device");
  throw std::runtime_error("the last device here is " + name_of(api) + ":" +
                           std::to_string(devices.size() - 1));
}

std::shared_ptr<Gpu> Gpu::open(Api api, int index) {
  static Mutex mutex;
  static std::map<std::pair<Api, int>, std::weak_ptr<Gpu>> opened SLUICE_GUARDED_BY(mutex);
  const std::uint64_t share = info_of(api, index).memory_bytes / 8;
  const Lock lock(mutex);
  std::shared_ptr<Gpu> gpu = opened[{api, index}].lock();
  if (!gpu) {
    gpu = std::make_shared<Gpu>(api, index, Limits{share, std::min(share, std::uint64_t{1} << 30U)});
    opened[{api, index}] = gpu;
  }
  return gpu;
}

Gpu::Gpu(Api api, int index, Limits limits)
    : api_(api),
      index_(index),
      driver_(driver_of(api)),
      context_(driver_.open(index)),
      device_pool_(std::make_shared<Pool>(context_, Memory::kDevice, limits.device_bytes)),
      pinned_pool_(std::make_shared<Pool>(context_, Memory::kPinned, limits.pinned_bytes)) {}

BufferPtr Gpu::acquire(std::size_t bytes) const {
  BufferPtr buffer = device_pool_->acquire(bytes);
  if (!buffer) refuse(bytes);
  return buffer;
}

std::shared_ptr<void> Gpu::allocate(std::size_t bytes) const {
  bytes = std::max<std::size_t>(bytes, 1);
  if (auto memory = context_->allocate(Memory::kDevice, bytes)) return memory;
  device_pool_->free_idle();
  std::shared_ptr<void> memory = context_->allocate(Memory::kDevice, bytes);
  if (!memory) refuse(bytes);
  return memory;
}

void Gpu::refuse(std::size_t bytes) const {
  throw std::runtime_error(name() + " is out of memory: it has no room for " + std::to_string(bytes) +
                           " more bytes; use smaller tensors, or put less on it");
}

}  // namespace sluice::gpu
