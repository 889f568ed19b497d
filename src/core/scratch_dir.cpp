#include "core/scratch_dir.h"

#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <set>

#include "core/error.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

struct LiveFolders {
  std::mutex mutex;
  std::set<fs::path> paths;
};

LiveFolders& live_folders() {
  static auto* folders = new LiveFolders;  // never destroyed: a signal may come during exit
  return *folders;
}

fs::path temporary_root() {
  const char* named = secure_getenv("TMPDIR");
  return named != nullptr && *named != '\0' ? named : "/tmp";
}

}  // namespace

ScratchDir::ScratchDir() : ScratchDir(temporary_root()) {}

ScratchDir::ScratchDir(const fs::path& parent) {
  const std::scoped_lock lock(live_folders().mutex);
  std::string name = (parent / ".sluice-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) {
    fail("cannot make a temporary folder in {}: {}", parent.string(), std::generic_category().message(errno));
  }
  path_ = fs::canonical(name);
  live_folders().paths.insert(path_);
}

ScratchDir::~ScratchDir() {
  const std::scoped_lock lock(live_folders().mutex);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  live_folders().paths.erase(path_);
}

void ScratchDir::remove_all_before_exit() {
  live_folders().mutex.lock();
  std::error_code ignored;
  for (const fs::path& path : live_folders().paths) fs::remove_all(path, ignored);
}

}  // namespace sluice
