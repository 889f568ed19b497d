#include "base/folder.h"

#include <fcntl.h>

#include <cstdio>

#include "base/error.h"
#include "base/files.h"
#include "base/scratch_dir.h"
#include "base/text.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// What was at `destination` ends up beside `staged`, and goes with its scratch folder.
void publish(const fs::path& staged, const fs::path& destination) {
  if (renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, destination.c_str(), RENAME_EXCHANGE) == 0) return;
  const fs::path previous = staged.parent_path() / "previous";  // NFS, for one, cannot exchange
  const bool replacing = fs::exists(destination);
  if (replacing) fs::rename(destination, previous);
  try {
    fs::rename(staged, destination);
  } catch (const fs::filesystem_error&) {
    if (replacing) fs::rename(previous, destination);
    throw;
  }
}

}  // namespace

void require_replaceable(const fs::path& folder, std::string_view kind,
                         const std::function<bool(const fs::path&)>& is_ours) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder)) {
    fail("{} is not a folder; choose another place for the {}", folder.string(), kind);
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const fs::path relative = entry.path().lexically_relative(folder);
    if ((entry.is_symlink() || !entry.is_directory()) && !is_ours(relative)) {
      fail("{} holds {}, which is no part of a {}; choose a new or empty folder", folder.string(),
           quote(relative.string()), kind);
    }
  }
}

void write_whole_folder(const fs::path& folder, const std::function<void(const fs::path&)>& fill) {
  fs::path destination = fs::weakly_canonical(fs::absolute(folder));
  if (!destination.has_filename()) destination = destination.parent_path();
  fs::create_directories(destination.parent_path());

  const ScratchDir scratch(destination.parent_path());
  const fs::path staged = scratch.path() / "staged";
  fs::create_directory(staged);
  fill(staged);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged)) sync_to_disk(entry);
  sync_to_disk(staged);
  publish(staged, destination);
  sync_to_disk(destination.parent_path());
}

}  // namespace sluice
