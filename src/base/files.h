#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace sluice {

// Throws a message that names the file and the cause unless it is a readable regular file.
void require_file(const std::filesystem::path& path);

// The extension in lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view text() const { return {static_cast<const char*>(address_), size_}; }

  // Stops counting the pages read so far as resident. They come back if they are read again.
  void drop_pages() const;

 private:
  void* address_ = nullptr;
  std::size_t size_ = 0;
};

// Calls `consume` on a byte range of a file, a piece at a time, so that little of it is resident.
void read_in_pieces(const std::filesystem::path& path, std::uint64_t offset, std::uint64_t length,
                    const std::function<void(std::string_view)>& consume);

// A file being written. Every failure throws, a full disk included.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view bytes);
  void pad_to_multiple_of(std::uint64_t alignment);
  std::uint64_t size() const { return size_; }

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

// Gives a file or folder the mode of the one that it will replace, if there is one, and if allowed its owner.
void keep_permissions(const std::filesystem::path& old, const std::filesystem::path& replacement);

// Has `fill` write a new file, which then takes the place and the permissions of `path` in one step.
void write_whole_file(const std::filesystem::path& path,
                      const std::function<void(const std::filesystem::path& partial)>& fill);

// Returns once a file, or a folder's list of entries, is on the disk.
void sync_to_disk(const std::filesystem::path& path);

}  // namespace sluice
