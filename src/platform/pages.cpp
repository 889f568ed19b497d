#include "platform/pages.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/scratch_dir.h"
#include "base/text.h"

namespace sluice {
namespace {

std::size_t page_size() {
  return static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace

std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20U;
  const std::size_t alignment = bytes >= kHugePage ? kHugePage : 1;
  const std::size_t usable = round_up(bytes, page_size());
  const std::size_t length = usable + alignment + page_size();
  void* const mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail(ErrorCode::kTooLarge, "cannot allocate {}", format_bytes(bytes));
  void* start = mapping;
  std::size_t room = length;
  std::align(alignment, bytes, start, room);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  mprotect(static_cast<std::byte*>(start) + usable, page_size(), PROT_NONE);
  return {static_cast<std::byte*>(start), [mapping, length](std::byte*) { munmap(mapping, length); }};
}

std::shared_ptr<std::byte> reserve_pages(std::size_t bytes) {
  const std::size_t length = std::max<std::size_t>(bytes, 1);
  void* const start =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail(ErrorCode::kTooLarge, "cannot reserve {}", format_bytes(bytes));
  madvise(start, length, MADV_NOHUGEPAGE);
  return {static_cast<std::byte*>(start), [length](std::byte* pages) { munmap(pages, length); }};
}

void release_pages(std::span<std::byte> bytes) {
  const std::size_t page = page_size();
  void* start = bytes.data();
  std::size_t size = bytes.size();
  if (std::align(page, page, start, size) != nullptr) madvise(start, size / page * page, MADV_DONTNEED);
}

std::shared_ptr<std::byte> allocate_pages_in_a_file(std::size_t bytes) {
  const ScratchDir folder;
  const Descriptor file(open((folder.path() / "pages").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  void* const start = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) == 0
                          ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                          : MAP_FAILED;
  if (start == MAP_FAILED)
    fail("{} fit neither in memory nor in {}; set $TMPDIR to a folder with room", format_bytes(bytes),
         ScratchDir::temporary_folder().string());
  return {static_cast<std::byte*>(start), [bytes](std::byte* pages) { munmap(pages, bytes); }};
}

}  // namespace sluice
