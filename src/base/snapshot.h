#pragma once

#include <array>
#include <map>
#include <memory>

#include "base/scratch_dir.h"

namespace sluice {

using FileChecksums = std::map<std::filesystem::path, std::string>;

// One version of the files that a model is read from. Readers ask it for each file, so it knows them all.
// One thread at a time calls it.
class Snapshot {
 public:
  enum class Mode : std::uint8_t {
    kInPlace,  // for a command that only looks at the files, and for files of our own
    kCopy,     // the originals may be overwritten at any time
  };

  struct File {
    std::filesystem::path path;                // where to read it
    std::shared_ptr<const ScratchDir> folder;  // keeps a copy alive
  };

  explicit Snapshot(Mode mode = Mode::kInPlace) : mode_(mode) {}

  // Gives the same contents on each call. Throws, naming the original, if that cannot be read.
  File take(const std::filesystem::path& original);
  std::string take_text(const std::filesystem::path& original);  // as UTF-8

  std::string checksum_of(const std::filesystem::path& original);

  // Whether an original has changed since it was taken, so that the files may be of two versions.
  bool is_stale() const;

  // The checksum of every file that was taken, by its original's path.
  FileChecksums checksums();

  // Forgets the files, and removes the copies that no model holds.
  void release() { entries_.clear(); }

 private:
  using Stamp = std::array<std::int64_t, 5>;  // changes with any write or rename

  struct Entry {
    Stamp stamp;
    File file;
    std::string checksum;
  };

  static Stamp stamp_of(const std::filesystem::path& file);

  Mode mode_;
  std::map<std::filesystem::path, Entry> entries_;
};

// Whether every file still has its checksum.
bool unchanged(const FileChecksums& files);

}  // namespace sluice
