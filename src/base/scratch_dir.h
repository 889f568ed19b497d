#pragma once

#include <filesystem>
#include <memory>

#include "base/descriptor.h"

namespace sluice {

// A private folder that is removed, with all that is in it, on destruction. If its process is killed, the
// next one that makes such a folder in the same place removes it.
class ScratchDir {
 public:
  static constexpr std::string_view kPrefix = ".sluice-";

  ScratchDir();  // under $TMPDIR
  explicit ScratchDir(const std::filesystem::path& parent);
  ~ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;

  // Absolute, and free of symbolic links.
  const std::filesystem::path& path() const { return path_; }

  static std::filesystem::path temporary_folder();  // $TMPDIR, or /tmp
  static void remove_abandoned(const std::filesystem::path& parent);

  // Whether the file lies in any live ScratchDir.
  static bool holds(const std::filesystem::path& file);

  // Call when the process is about to die. Threads that then make or remove a ScratchDir block for good.
  static void remove_all_before_exit();

 private:
  std::shared_ptr<const ScratchDir> root_;  // a folder with a lock, which this one lies in
  Descriptor lock_;                         // or else its own
  std::filesystem::path path_;
};

}  // namespace sluice
