#include "engines/onnxruntime/allocator.h"

#include <onnxruntime_cxx_api.h>

#include "base/text.h"
#include "tensor/buffer_pool.h"

namespace sluice {
namespace {

thread_local RunMemory* current_run = nullptr;

// It lies just before the memory that ONNX Runtime is given.
struct alignas(BufferPool::kAlignment) Allocation {
  std::shared_ptr<void> pooled;  // null for the heap's
  std::size_t bytes = 0;
};

// Weights stay on the heap: they have no use for size classes or shared memory.
void* allocate_for_engine(OrtAllocator* /*self*/, std::size_t bytes) {
  if (bytes > std::numeric_limits<std::size_t>::max() / 4) throw std::bad_alloc();
  const std::size_t total = sizeof(Allocation) + bytes;
  std::shared_ptr<void> pooled = current_run != nullptr ? current_run->acquire(total) : nullptr;
  void* const start = pooled ? pooled.get() : ::operator new(total, std::align_val_t{alignof(Allocation)});
  return new (start) Allocation{std::move(pooled), total} + 1;
}

void free_for_engine(OrtAllocator* /*self*/, void* memory) {
  if (memory == nullptr) return;
  Allocation* const allocation = static_cast<Allocation*>(memory) - 1;
  const std::shared_ptr<void> pooled = std::move(allocation->pooled);
  if (!pooled) return ::operator delete(allocation, std::align_val_t{alignof(Allocation)});
  if (current_run != nullptr) current_run->release(allocation->bytes);
}

const OrtMemoryInfo* describe_memory(const OrtAllocator* /*self*/) {
  static const OrtMemoryInfo* const host =
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault).release();
  return host;
}

}  // namespace

OrtAllocator& pooled_allocator() {
  static OrtAllocator allocator{ORT_API_VERSION, allocate_for_engine, free_for_engine, describe_memory};
  return allocator;
}

RunMemory::RunMemory(std::uint64_t max_bytes) : max_bytes_(max_bytes) {
  current_run = this;
}

RunMemory::~RunMemory() {
  current_run = nullptr;
}

std::shared_ptr<void> RunMemory::acquire(std::size_t bytes) {
  try {
    if (held_ + bytes > max_bytes_) {
      fail(ErrorCode::kTooLarge,
           "it needs at least {} for its tensors, and one run may take {}; send less, or set the model's "
           "`max_memory`",
           format_bytes(held_ + bytes), format_bytes(max_bytes_));
    }
    std::shared_ptr<void> buffer = BufferPool::global().acquire(bytes);
    peak_ = std::max(peak_, held_ += bytes);
    return buffer;
  } catch (const Error& error) {
    refusal_ = error;
    throw;
  }
}

}  // namespace sluice
