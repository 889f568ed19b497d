#include "pipeline/bundle.h"

#include <set>

#include "base/checksum.h"
#include "base/files.h"
#include "base/folder.h"
#include "base/yaml_value.h"
#include "pipeline/pipeline_file.h"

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

}  // namespace

void write_bundle_contents(const Pipeline& pipeline, const fs::path& folder) {
  std::vector<StageFiles> files;
  std::map<std::string, std::string> checksums;
  for (const Stage& stage : pipeline.stages) {
    fs::create_directories(folder / stage.name);
    StageFiles& saved = files.emplace_back(stage.model->save(folder / stage.name));
    if (saved.lib.empty()) {  // it is only on its server
      fs::remove(folder / stage.name);
      continue;
    }
    for (fs::path* file : {&saved.lib, &saved.json, &saved.params}) {
      *file = stage.name / *file;
      checksums[*file] = checksum_of(folder / *file);
    }
  }
  write_file(folder / kBundleManifest, format_pipeline_file(pipeline, files, checksums));
}

void require_bundle_destination(const fs::path& folder) {
  const std::set<fs::path> ours = files_of_bundle(folder);
  require_replaceable(folder, "bundle", [&](const fs::path& file) { return ours.contains(file); });
}

void write_bundle(const Pipeline& pipeline, const fs::path& folder) {
  require_bundle_destination(folder);
  write_whole_folder(folder, [&](const fs::path& staged) { write_bundle_contents(pipeline, staged); });
}

}  // namespace sluice
