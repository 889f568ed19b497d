#pragma once

#include <filesystem>

namespace sluice {

// A private folder that is removed, with all that is in it, on destruction.
class ScratchDir {
 public:
  ScratchDir();  // under $TMPDIR
  explicit ScratchDir(const std::filesystem::path& parent);
  ~ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;

  // Absolute, and free of symbolic links.
  const std::filesystem::path& path() const { return path_; }

  // Whether the file lies in any live ScratchDir.
  static bool holds(const std::filesystem::path& file);

  // Call when the process is about to die. Threads that then make or remove a ScratchDir block for good.
  static void remove_all_before_exit();

 private:
  std::filesystem::path path_;
};

}  // namespace sluice
