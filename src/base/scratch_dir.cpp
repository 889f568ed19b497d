#include "base/scratch_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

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

constexpr std::string_view kLockFile = ".lock";

struct LiveFolders {
  std::mutex mutex;  // not a Mutex, since remove_all_before_exit never unlocks it
  std::set<fs::path> paths;
};

LiveFolders& live_folders() {
  static auto* folders = new LiveFolders;  // never destroyed: a signal may come during exit
  return *folders;
}

fs::path make_folder_in(const fs::path& parent) {
  std::string name = parent / fmt::format("{}XXXXXX", ScratchDir::kPrefix);
  if (mkdtemp(name.data()) == nullptr)
    fail("cannot make a temporary folder in {}: {}", parent.string(), system_error_text());
  return fs::canonical(name);
}

// The file gets its name once it is locked, so that no other process finds it free.
Descriptor lock_folder(const fs::path& folder) {
  const fs::path unnamed = folder / ".new";
  Descriptor file(open(unnamed.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (file && flock(file.get(), LOCK_EX) == 0) std::rename(unnamed.c_str(), (folder / kLockFile).c_str());
  return file;
}

// One lock stands for all of the process's folders under $TMPDIR, of which a model may need thousands.
std::shared_ptr<const ScratchDir> temporary_root() {
  static auto* mutex = new std::mutex;
  static auto* current = new std::weak_ptr<const ScratchDir>;
  const std::scoped_lock lock(*mutex);
  std::shared_ptr<const ScratchDir> root = current->lock();
  if (!root || !fs::exists(root->path()))
    *current = root = std::make_shared<const ScratchDir>(ScratchDir::temporary_folder());
  return root;
}

}  // namespace

ScratchDir::ScratchDir() : root_(temporary_root()) {
  const std::scoped_lock lock(live_folders().mutex);
  path_ = make_folder_in(root_->path());
}

ScratchDir::ScratchDir(const fs::path& parent) {
  remove_abandoned(parent);
  const std::scoped_lock lock(live_folders().mutex);
  path_ = make_folder_in(parent);
  lock_ = lock_folder(path_);
  live_folders().paths.insert(path_);
}

ScratchDir::~ScratchDir() {
  const std::scoped_lock lock(live_folders().mutex);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  live_folders().paths.erase(path_);
}

fs::path ScratchDir::temporary_folder() {
  const std::string_view named = environment_variable("TMPDIR");
  return named.empty() ? "/tmp" : named;
}

void ScratchDir::remove_abandoned(const fs::path& parent) {
  std::error_code ignored;
  for (fs::directory_iterator entry(parent, ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    const fs::path& folder = entry->path();
    struct stat status{};
    if (!folder.filename().native().starts_with(kPrefix) || lstat(folder.c_str(), &status) != 0 ||
        !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
      continue;
    const Descriptor file(open((folder / kLockFile).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    if (file && flock(file.get(), LOCK_EX | LOCK_NB) == 0) fs::remove_all(folder, ignored);
  }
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
