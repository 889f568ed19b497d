#include "base/snapshot.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace sluice {

Snapshot::Stamp Snapshot::stamp_of(const std::filesystem::path& file) {
  struct stat status{};
  stat(file.c_str(), &status);  // a file that has gone leaves zeros
  return {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino), status.st_size,
          status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

Snapshot::File Snapshot::take(const std::filesystem::path& original) {
  if (const auto known = entries_.find(original); known != entries_.end()) return known->second.file;
  if (ScratchDir::holds(original)) return {original};
  const Stamp stamp = stamp_of(original);
  require_file(original);
  File& file = entries_.try_emplace(original, stamp, File{original}).first->second.file;
  if (mode_ == Mode::kInPlace) return file;
  const auto folder = std::make_shared<const ScratchDir>();
  file = {folder->path() / original.filename(), folder};
  if (std::error_code error; !std::filesystem::copy_file(original, file.path, error)) {
    fail("cannot copy {} to {}: {}; set $TMPDIR to a folder with room for the model", original.string(),
         folder->path().parent_path().string(), error.message());
  }
  return file;
}

std::string Snapshot::take_text(const std::filesystem::path& original) {
  return decode_text(MappedFile(take(original).path).text());
}

std::string Snapshot::checksum_of(const std::filesystem::path& original) {
  const File file = take(original);
  const auto known = entries_.find(original);
  if (known == entries_.end()) return sluice::checksum_of(file.path);
  if (known->second.checksum.empty()) known->second.checksum = sluice::checksum_of(file.path);
  return known->second.checksum;
}

bool Snapshot::is_stale() const {
  return std::ranges::any_of(entries_,
                             [](const auto& each) { return stamp_of(each.first) != each.second.stamp; });
}

FileChecksums Snapshot::checksums() {
  FileChecksums all;
  for (const auto& [original, entry] : entries_) all[original] = checksum_of(original);
  return all;
}

bool unchanged(const FileChecksums& files) {
  try {
    return std::ranges::all_of(files,
                               [](const auto& file) { return checksum_of(file.first) == file.second; });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace sluice
