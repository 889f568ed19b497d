#include "pipeline/bundle.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <set>

#include "core/files.h"
#include "core/scratch_dir.h"
#include "core/text.h"
#include "pipeline/checksum.h"
#include "pipeline/pipeline_file.h"
#include "pipeline/yaml_value.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// Empty if the folder holds no bundle.
std::set<fs::path> files_of_bundle(const fs::path& folder) {
  try {
    const YamlValue manifest = YamlValue::load(folder / kBundleManifest);
    std::set<fs::path> files{kBundleManifest};
    for (const YamlValue& entry : manifest.at("checksums").entries()) files.insert(entry.name());
    return files;
  } catch (const Error&) {
    return {};
  }
}

void write_contents(const Pipeline& pipeline, const fs::path& folder) {
  std::vector<StageFiles> files;
  std::map<std::string, std::string> checksums;
  for (const Stage& stage : pipeline.stages) {
    fs::create_directories(folder / stage.name);
    StageFiles& saved = files.emplace_back(stage.model->save(folder / stage.name));
    for (fs::path* file : {&saved.lib, &saved.json, &saved.params}) {
      *file = stage.name / *file;
      checksums[*file] = checksum_of(folder / *file);
    }
  }
  write_file(folder / kBundleManifest, format_pipeline_file(pipeline, files, checksums));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) sync_to_disk(entry);
  sync_to_disk(folder);
}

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

void require_bundle_destination(const fs::path& folder) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder)) {
    fail("{} is not a folder; choose another place for the bundle", folder.string());
  }
  const std::set<fs::path> replaceable = files_of_bundle(folder);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const fs::path relative = entry.path().lexically_relative(folder);
    if ((entry.is_symlink() || !entry.is_directory()) && !replaceable.contains(relative)) {
      fail("{} holds {}, which is no part of a bundle; choose a new or empty folder", folder.string(),
           quote(relative.string()));
    }
  }
}

void write_bundle(const Pipeline& pipeline, const fs::path& folder) {
  require_bundle_destination(folder);
  fs::path destination = fs::weakly_canonical(fs::absolute(folder));
  if (!destination.has_filename()) destination = destination.parent_path();
  fs::create_directories(destination.parent_path());

  const ScratchDir scratch(destination.parent_path());
  const fs::path staged = scratch.path() / "bundle";
  write_contents(pipeline, staged);
  publish(staged, destination);
  sync_to_disk(destination.parent_path());
}

}  // namespace sluice
