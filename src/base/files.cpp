#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/scratch_dir.h"
#include "base/text.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path, int error = errno) {
  fail("cannot {} {}: {}", verb, path.string(), system_error_text(error));
}

Descriptor open_for_reading(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_to("read", path);
  return file;
}

}  // namespace

void require_file(const fs::path& path) {
  if (access(path.c_str(), R_OK) != 0) fail_to("read", path);
  if (!fs::is_regular_file(path)) fail("cannot read {}: it is not a regular file", path.string());
}

std::string extension_of(const fs::path& path) {
  return lower_case(path.extension().string());
}

MappedFile::MappedFile(const fs::path& path) {
  require_file(path);
  const Descriptor file = open_for_reading(path);
  size_ = fs::file_size(path);
  if (size_ == 0) return;
  address_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address_ == MAP_FAILED) fail_to("map", path);
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_);
}

void MappedFile::drop_pages() const {
  if (address_ != nullptr) madvise(address_, size_, MADV_DONTNEED);
}

void read_in_pieces(const fs::path& path, std::uint64_t offset, std::uint64_t length,
                    const std::function<void(std::string_view)>& consume) {
  const Descriptor file = open_for_reading(path);
  std::string piece(std::min<std::uint64_t>(length, 1U << 20U), '\0');
  while (length > 0) {
    const ssize_t count = pread(file.get(), piece.data(), std::min<std::uint64_t>(length, piece.size()),
                                static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read", path);
    if (count == 0) fail("cannot read {}: it ends {} early", path.string(), format_bytes(length));
    consume({piece.data(), static_cast<std::size_t>(count)});
    offset += count;
    length -= count;
  }
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!descriptor_) fail_to("write", path_);
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", path_);
    bytes.remove_prefix(count);
    size_ += count;
  }
}

void OutputFile::pad_to_multiple_of(std::uint64_t alignment) {
  write(std::string((alignment - (size_ % alignment)) % alignment, '\0'));
}

void write_file(const fs::path& path, std::string_view bytes) {
  OutputFile(path).write(bytes);
}

void keep_permissions(const fs::path& old, const fs::path& replacement) {
  struct stat status{};
  if (stat(old.c_str(), &status) != 0 || S_ISDIR(status.st_mode) != fs::is_directory(replacement)) return;
  const bool has_group = chown(replacement.c_str(), status.st_uid, status.st_gid) == 0 ||
                         chown(replacement.c_str(), -1, status.st_gid) == 0;
  const mode_t kept = has_group ? ALLPERMS : ALLPERMS & ~S_IRWXG;  // another group must gain nothing
  if (chmod(replacement.c_str(), status.st_mode & kept) != 0 && errno != EPERM && errno != EOPNOTSUPP)
    fail_to("write", old);
}

void write_whole_file(const fs::path& path, const std::function<void(const fs::path&)>& fill) {
  with_context("cannot write " + path.string(), [&] {
    if (fs::exists(path) && !fs::is_regular_file(path)) {  // such as /dev/null, which a rename would replace
      fill(path);
      return;
    }
    const fs::path destination = fs::weakly_canonical(fs::absolute(path));
    fs::create_directories(destination.parent_path());
    const ScratchDir scratch(destination.parent_path());
    fill(scratch.path() / "partial");
    keep_permissions(destination, scratch.path() / "partial");
    fs::rename(scratch.path() / "partial", destination);
  });
}

void sync_to_disk(const fs::path& path) {
  const Descriptor file = open_for_reading(path);
  if (fsync(file.get()) != 0 && errno != EINVAL) fail_to("write", path);
}

}  // namespace sluice
