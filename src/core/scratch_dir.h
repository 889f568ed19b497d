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

  // Whether the file lies in any that exists.
  static bool holds(const std::filesystem::path& file);

  // For a process about to die of a signal. Threads that then make or remove one block for good.
  static void remove_all_before_exit();

 private:
  std::filesystem::path path_;
};

}  // namespace sluice
