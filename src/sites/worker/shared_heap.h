#pragma once

#include <functional>
#include <map>

#include "base/descriptor.h"
#include "tensor/tensor.h"

namespace sluice::worker {

// Where a tensor lies in a SharedHeap, in the protocol's raw form.
struct TensorRef {
  bool present = false;
  DataType type = DataType::kFloat32;
  Shape shape;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// Memory that one process allocates and writes, and another can only read. So a kernel that runs wild cannot
// damage the inputs of a request that must run again. Only pages in use take memory, and all past
// the highest that has been used fault as unmapped memory would. Thread-safe.
class SharedHeap final : public std::pmr::memory_resource {
 public:
  enum class Role : std::uint8_t { kWriter, kReader };

  static Descriptor make_file();

  // The first `reserved` bytes are never allocated. `before_growth` may throw to refuse an allocation.
  SharedHeap(Descriptor file, Role role, std::size_t reserved = 0,
             std::function<void(std::size_t)> before_growth = {});
  ~SharedHeap() override;
  SharedHeap(const SharedHeap&) = delete;
  SharedHeap& operator=(const SharedHeap&) = delete;

  int file() const { return file_.get(); }
  std::byte* start() const { return start_; }

  // Afterwards `tensor` is whatever keeps those bytes alive: itself, if it lay in the heap already, or else a
  // copy from `pool`, which must draw on this heap. An opaque value cannot be shared, and counts as absent.
  TensorRef share(Tensor& tensor, BufferPool& pool) const;

  // A tensor over the heap's memory, which holds `owner`. Throws if the reference is not sound.
  Tensor view(const TensorRef& ref, const std::shared_ptr<void>& owner) const;

  // Stops counting the pages that this process has read as its own. They come back if they are read again.
  void drop_pages() const;

  // Frees all memory but these tensors'. Only for a heap whose writer has ended.
  void discard_all_but(std::vector<TensorRef> kept) const;

 private:
  void open_up_to(std::size_t end) const;

  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* memory, std::size_t bytes, std::size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  Descriptor file_;
  int protection_;
  std::size_t capacity_;
  std::byte* start_;
  std::function<void(std::size_t)> before_growth_;
  mutable std::atomic<std::size_t> open_bytes_ = 0;  // at least this many are accessible
  Mutex mutex_;
  std::map<std::size_t, std::size_t> free_ SLUICE_GUARDED_BY(mutex_);  // each free range's start, by its end
};

}  // namespace sluice::worker
