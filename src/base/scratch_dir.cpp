#include "base/scratch_dir.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/error.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

struct LiveFolders {
  std::mutex mutex;  // not a Mutex, since remove_all_before_exit never unlocks it
  std::set<fs::path> paths;
};

LiveFolders& live_folders() {
  static auto* folders = new LiveFolders;  // never destroyed: a signal may come during exit
  return *folders;
}

fs::path temporary_root() {
  const std::string_view named = environment_variable("TMPDIR");
  return named.empty() ? "/tmp" : named;
}

}  // namespace

ScratchDir::ScratchDir() : ScratchDir(temporary_root()) {}

ScratchDir::ScratchDir(const fs::path& parent) {
  const std::scoped_lock lock(live_folders().mutex);
  std::string name = (parent / ".sluice-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr)
    fail("cannot make a temporary folder in {}: {}", parent.string(), system_error_text());
  path_ = fs::canonical(name);
  live_folders().paths.insert(path_);
}

ScratchDir::~ScratchDir() {
  const std::scoped_lock lock(live_folders().mutex);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  live_folders().paths.erase(path_);
}

bool ScratchDir::holds(const fs::path& file) {
  const std::scoped_lock lock(live_folders().mutex);
  return std::ranges::any_of(live_folders().paths, [&](const fs::path& folder) {
    return file.native().starts_with(folder.native());
  });
}

void ScratchDir::remove_all_before_exit() {
  live_folders().mutex.lock();
  std::error_code ignored;
  for (const fs::path& path : live_folders().paths) fs::remove_all(path, ignored);
}

}  // namespace sluice
