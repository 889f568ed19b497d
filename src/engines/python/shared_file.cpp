#include "engines/python/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <bit>

#include "base/error.h"
#include "base/text.h"

namespace sluice::python {
namespace {

constexpr std::uint64_t kFirstSize = std::uint64_t{1} << 20U;
// Linux's values, which the toolchain's C library is too old to name.
constexpr int kAddSeals = 1033;
constexpr int kSealShrink = 2;

}  // namespace

SharedFile::SharedFile() : file_(memfd_create("sluice-python", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (!file_ || fcntl(file_.get(), kAddSeals, kSealShrink) != 0)
    fail(ErrorCode::kInternal, "cannot make memory to share with Python: {}", system_error_text());
  map(kFirstSize);
}

SharedFile::~SharedFile() {
  munmap(start_, size_);
}

void SharedFile::map(std::uint64_t least_size) {
  const std::uint64_t size = std::max<std::uint64_t>(least_size, lseek(file_.get(), 0, SEEK_END));
  void* const start = ftruncate(file_.get(), static_cast<off_t>(size)) == 0
                          ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0)
                          : MAP_FAILED;
  if (start == MAP_FAILED)
    fail(ErrorCode::kTooLarge, "cannot share {} with Python: {}", format_bytes(size), system_error_text());
  if (start_ != nullptr) munmap(start_, size_);
  start_ = static_cast<std::byte*>(start);
  size_ = size;
}

std::span<std::byte> SharedFile::to_write(std::uint64_t offset, std::uint64_t size) {
  if (offset + size > size_) map(std::bit_ceil(offset + size));
  return {start_ + offset, size};
}

std::span<std::byte> SharedFile::to_read(std::uint64_t offset, std::uint64_t size) {
  const auto is_mapped = [&] { return offset <= size_ && size <= size_ - offset; };
  if (!is_mapped()) map(0);
  if (!is_mapped()) fail(ErrorCode::kInternal, "its reply lies outside the shared memory");
  return {start_ + offset, size};
}

void SharedFile::discard_from(std::uint64_t offset) {
  if (offset < size_)
    fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(size_ - offset));
}

}  // namespace sluice::python
