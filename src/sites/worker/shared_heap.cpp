#include "sites/worker/shared_heap.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/text.h"
#include "platform/machine.h"
#include "platform/pages.h"
#include "platform/processor.h"
#include "tensor/raw_tensor.h"

namespace sluice::worker {

// It is sparse, and has room to spare for gaps. The cap leaves address space for hundreds of models.
Descriptor SharedHeap::make_file() {
  constexpr std::uint64_t kLargest = std::uint64_t{128} << 30U;
  rlimit file_size{};
  getrlimit(RLIMIT_FSIZE, &file_size);
  const auto size = std::min<std::uint64_t>({2 * usable_memory_bytes(), kLargest, file_size.rlim_cur});
  Descriptor file(memfd_create("sluice-tensors", MFD_CLOEXEC));
  if (!file || ftruncate(file.get(), static_cast<off_t>(size / kLargestPage * kLargestPage)) != 0)
    fail(ErrorCode::kInternal, "cannot make memory to share with a worker: {}", system_error_text());
  return file;
}

SharedHeap::SharedHeap(Descriptor file, Role role, std::size_t reserved,
                       std::function<void(std::size_t)> before_growth)
    : file_(std::move(file)),
      protection_(PROT_READ | (role == Role::kWriter ? PROT_WRITE : 0)),
      capacity_(lseek(file_.get(), 0, SEEK_END)),
      start_(static_cast<std::byte*>(
          mmap(nullptr, capacity_, PROT_NONE, MAP_SHARED | MAP_NORESERVE, file_.get(), 0))),
      before_growth_(std::move(before_growth)),
      free_{{capacity_, round_up(reserved, kLargestPage)}} {
  if (start_ == MAP_FAILED) {
    fail(ErrorCode::kInternal,
         "cannot reserve {} of address space to share with a worker: {}; lift any `ulimit -v`",
         format_bytes(capacity_), system_error_text());
  }
  madvise(start_, capacity_, MADV_DONTDUMP);  // a core dump would fill every hole
  open_up_to(reserved);
}

SharedHeap::~SharedHeap() {
  munmap(start_, capacity_);
}

void SharedHeap::open_up_to(std::size_t end) const {
  if (end <= open_bytes_.load()) return;
  end = round_up(end, kLargestPage);
  if (mprotect(start_, end, protection_) != 0)
    fail(ErrorCode::kInternal, "cannot use shared memory: {}", system_error_text());
  open_bytes_.store(end);
}

void SharedHeap::drop_pages() const {
  madvise(start_, open_bytes_.load(), MADV_DONTNEED);
}

void SharedHeap::discard_all_but(std::vector<TensorRef> kept) const {
  kept.push_back({.offset = capacity_});
  std::ranges::sort(kept, {}, &TensorRef::offset);
  std::uint64_t begin = 0;
  for (const TensorRef& ref : kept) {
    if (ref.offset > begin)
      fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(begin),
                static_cast<off_t>(ref.offset - begin));
    begin = std::max(begin, ref.offset + ref.bytes);
  }
}

void* SharedHeap::do_allocate(std::size_t bytes, std::size_t /*alignment*/) {
  bytes = round_up(bytes, BufferPool::kAlignment);
  if (before_growth_) before_growth_(bytes);
  const Lock lock(mutex_);
  const auto range =
      std::ranges::find_if(free_, [&](const auto& each) { return each.second + bytes <= each.first; });
  if (range == free_.end())
    fail(ErrorCode::kTooLarge, "there is no memory for a tensor of {}", format_bytes(bytes));
  const std::size_t offset = range->second;
  open_up_to(offset + bytes);
  range->second += bytes;
  if (range->second == range->first) free_.erase(range);
  return start_ + offset;
}

void SharedHeap::do_deallocate(void* memory, std::size_t bytes, std::size_t /*alignment*/) {
  const std::size_t begin = static_cast<std::byte*>(memory) - start_;
  const std::size_t end = begin + round_up(bytes, BufferPool::kAlignment);
  const Lock lock(mutex_);
  const auto before = free_.extract(begin);
  auto joined = free_.upper_bound(end);
  if (joined == free_.end() || joined->second != end) joined = free_.emplace(end, begin).first;
  joined->second = before ? before.mapped() : begin;

  // Of the pages that the block touched, those that are now wholly free.
  const auto round_down = [](std::size_t offset) { return offset / kLargestPage * kLargestPage; };
  const std::size_t first = std::max(round_down(begin), round_up(joined->second, kLargestPage));
  const std::size_t last = std::min(round_up(end, kLargestPage), round_down(joined->first));
  if (first < last) madvise(start_ + first, last - first, MADV_REMOVE);
}

TensorRef SharedHeap::share(Tensor& tensor, BufferPool& pool) const {
  if (!tensor.present() || tensor.type() == DataType::kOpaque) return {};
  TensorRef ref{true, tensor.type(), tensor.shape()};
  if (!is_numeric(ref.type)) tensor = as_binary(tensor);
  ref.bytes = tensor.byte_count();
  const auto offset = [&] {
    return reinterpret_cast<std::uintptr_t>(tensor.data().get()) - reinterpret_cast<std::uintptr_t>(start_);
  };
  if (offset() >= capacity_) {
    const Tensor outside = std::exchange(tensor, Tensor::allocate(tensor.type(), tensor.shape(), pool));
    std::ranges::copy(outside.bytes(), tensor.bytes().begin());
  }
  ref.offset = offset();
  return ref;
}

Tensor SharedHeap::view(const TensorRef& ref, const std::shared_ptr<void>& owner) const {
  if (!ref.present) return {};
  if (ref.type > DataType::kBytes || ref.offset > capacity_ || ref.bytes > capacity_ - ref.offset)
    fail(ErrorCode::kInternal, "a tensor lies outside the shared memory");
  require_binary_size(ref.type, ref.shape, ref.bytes, "size");
  open_up_to(ref.offset + ref.bytes);
  std::shared_ptr<void> data(owner, start_ + ref.offset);
  if (is_numeric(ref.type)) return {ref.type, ref.shape, std::move(data)};
  return from_binary(ref.type, ref.shape, std::move(data), ref.bytes);
}

}  // namespace sluice::worker
