#include "base/folder.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <vector>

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

// A rename between two mounts fails with EXDEV before it looks for its file.
bool is_mount_point(const fs::path& folder) {
  const fs::path absent = fmt::format("{}absent", ScratchDir::kPrefix);
  return std::rename((folder / absent).c_str(), (folder.parent_path() / absent).c_str()) != 0 &&
         errno == EXDEV;
}

bool must_stay(const fs::path& folder) {
  if (!fs::is_directory(folder)) return false;
  const fs::path real = fs::canonical(folder);
  return is_mount_point(real) || access(real.parent_path().c_str(), W_OK) != 0;
}

// In a folder that must stay: Sluice's own temporary folders, and the one that a file system keeps at its
// top.
bool is_bystander(const fs::path& name) {
  return name.native().starts_with(ScratchDir::kPrefix) || name == "lost+found";
}

// Files come after folders, since a manifest names what is in those.
void publish_entries(const fs::path& staged, const fs::path& destination) {
  const fs::path previous = staged.parent_path() / "previous";
  fs::create_directory(previous);
  const auto entries_of = [](const fs::path& folder) {
    std::vector<fs::path> entries(fs::directory_iterator(folder), {});
    std::erase_if(entries, [](const fs::path& entry) { return is_bystander(entry.filename()); });
    std::ranges::stable_partition(entries, [](const fs::path& entry) { return fs::is_directory(entry); });
    return entries;
  };
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (const fs::path& old : entries_of(destination)) moves.emplace_back(old, previous / old.filename());
  for (const fs::path& entry : entries_of(staged)) moves.emplace_back(entry, destination / entry.filename());
  std::size_t done = 0;
  try {
    for (; done < moves.size(); ++done) fs::rename(moves[done].first, moves[done].second);
  } catch (const fs::filesystem_error&) {
    while (done-- > 0) fs::rename(moves[done].second, moves[done].first);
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
  for (fs::recursive_directory_iterator entry(folder); entry != fs::end(entry); ++entry) {
    const fs::path relative = entry->path().lexically_relative(folder);
    if (entry.depth() == 0 && is_bystander(relative) && must_stay(folder)) {
      entry.disable_recursion_pending();
    } else if ((entry->is_symlink() || !entry->is_directory()) && !is_ours(relative)) {
      fail("{} holds {}, which is no part of a {}; choose a new or empty folder", folder.string(),
           quote(relative.string()), kind);
    }
  }
}

void write_whole_folder(const fs::path& folder, const std::function<void(const fs::path&)>& fill) {
  fs::path destination = fs::weakly_canonical(fs::absolute(folder));
  if (!destination.has_filename()) destination = destination.parent_path();
  fs::create_directories(destination.parent_path());

  const bool stays = must_stay(destination);
  const fs::path beside = stays ? destination : destination.parent_path();
  const ScratchDir scratch(beside);
  const fs::path staged = scratch.path() / "staged";
  fs::create_directory(staged);
  fill(staged);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged)) {
    sync_to_disk(entry);
    keep_permissions(destination / entry.path().lexically_relative(staged), entry);
  }
  sync_to_disk(staged);
  if (stays) {
    publish_entries(staged, destination);
  } else {
    keep_permissions(destination, staged);
    publish(staged, destination);
  }
  sync_to_disk(beside);
}

}  // namespace sluice
