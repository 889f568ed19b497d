#include "platform/pages.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"

namespace sluice {

std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20U;
  const std::size_t alignment = bytes >= kHugePage ? kHugePage : 1;
  const std::size_t length = bytes + alignment;
  void* const mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail(ErrorCode::kTooLarge, "cannot allocate {}", format_bytes(bytes));
  void* start = mapping;
  std::size_t room = length;
  std::align(alignment, bytes, start, room);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [mapping, length](std::byte*) { munmap(mapping, length); }};
}

}  // namespace sluice
