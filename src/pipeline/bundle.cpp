#include "pipeline/bundle.h"

#include <set>

#include "base/checksum.h"
#include "base/files.h"
#include "base/folder.h"
#include "base/scratch_dir.h"
#include "base/yaml_value.h"
#include "pipeline/independent_rows.h"
#include "pipeline/pipeline_file.h"
#include "tensor/npz.h"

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

std::string checksum_of(const Stage& stage) {
  if (!stage.checksum.empty() || !can_read(*stage.model)) return stage.checksum;
  const ScratchDir scratch;
  const StageFiles files = stage.model->save(scratch.path());
  std::string all;
  for (const fs::path& file : files.all()) all += checksum_of(scratch.path() / file);
  return checksum_of_text(all + files.settings());
}

void write_bundle_contents(Pipeline pipeline, const fs::path& folder) {
  std::vector<StageFiles> files;
  std::map<std::string, std::string> checksums;
  const auto add_sample = [&](const StoredSample& sample, const fs::path& file) {
    if (!sample) return;
    write_npz(folder / file, *sample);
    checksums[file] = checksum_of(folder / file);
  };
  add_sample(pipeline.sample, kSampleFile);
  if (pipeline.language) {
    for (const auto& [name, contents] : pipeline.language->text_files) {
      write_file(folder / name, contents);
      checksums[name] = checksum_of(folder / name);
    }
  }
  for (const Stage& stage : pipeline.stages) {
    fs::create_directories(folder / stage.name);
    StageFiles& saved = files.emplace_back(stage.model->save(folder / stage.name));
    if (saved.lib.empty()) fs::remove(folder / stage.name);  // it is only on its server
    add_sample(stage.sample, fs::path(stage.name) / kSampleFile);
    if (saved.lib.empty()) continue;
    saved = saved.under(stage.name);
    for (const fs::path& file : saved.all()) checksums[file] = checksum_of(folder / file);
  }
  // The front need not have its remote stages' graphs, and could then prove nothing.
  if (pipeline.batch > 1 && pipeline.has_remote_replica())
    pipeline.rows_independent |= prove_independent_rows(pipeline).objection.empty();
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
