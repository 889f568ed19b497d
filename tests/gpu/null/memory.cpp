#include <sys/mman.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/gpu/null/null_gpu.h"

namespace null_gpu {
namespace {

// With this bit an address is not canonical, so any access to it faults.
constexpr std::uintptr_t kDeviceBit = std::uintptr_t{1} << 60U;

[[noreturn]] void violation(const char* what) {
  std::fprintf(stderr, "null GPU: %s\n", what);
  std::abort();
}

struct Allocations {
  static Allocations& get() {
    static auto* allocations = new Allocations;  // never destroyed: the provider frees as the process ends
    return *allocations;
  }

  bool holds(std::uintptr_t address, std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    const auto after = sizes.upper_bound(address);
    return after != sizes.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second;
  }

  std::mutex mutex;
  std::map<std::uintptr_t, std::size_t> sizes;
};

void count_bytes(std::uintptr_t address, std::int64_t bytes) {
  count((address & kDeviceBit) != 0 ? "device bytes" : "pinned bytes", bytes);
}

void* contents_of(const void* memory, bool on_device, std::size_t bytes) {
  const auto address = std::bit_cast<std::uintptr_t>(memory);
  if (on_device != ((address & kDeviceBit) != 0)) violation("host and device memory are mixed up");
  if (on_device && !Allocations::get().holds(address, bytes)) violation("an access leaves its allocation");
  return std::bit_cast<void*>(address & ~kDeviceBit);
}

}  // namespace

void* allocate(Place place, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  void* const contents =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (contents == MAP_FAILED) violation("the host is out of memory");
  const auto address = std::bit_cast<std::uintptr_t>(contents) | (place == Place::kDevice ? kDeviceBit : 0);
  count_bytes(address, static_cast<std::int64_t>(bytes));
  const std::scoped_lock lock(Allocations::get().mutex);
  Allocations::get().sizes[address] = bytes;
  return std::bit_cast<void*>(address);
}

void release(void* memory) {
  if (memory == nullptr) return;
  const std::scoped_lock lock(Allocations::get().mutex);
  const auto freed = Allocations::get().sizes.extract(std::bit_cast<std::uintptr_t>(memory));
  if (freed.empty()) violation("memory is freed that is not allocated");
  count_bytes(freed.key(), -static_cast<std::int64_t>(freed.mapped()));
  munmap(std::bit_cast<void*>(freed.key() & ~kDeviceBit), freed.mapped());
}

Place place_of(const void* address) {
  const auto number = std::bit_cast<std::uintptr_t>(address);
  if ((number & kDeviceBit) != 0) return Place::kDevice;
  return Allocations::get().holds(number, 1) ? Place::kPinned : Place::kPageable;
}

void copy(void* to, bool to_device, const void* from, bool from_device, std::size_t bytes) {
  if (bytes > 0)
    std::memmove(contents_of(to, to_device, bytes), contents_of(from, from_device, bytes), bytes);
}

void fill(void* device, int value, std::size_t bytes) {
  if (bytes > 0) std::memset(contents_of(device, true, bytes), value, bytes);
}

}  // namespace null_gpu
