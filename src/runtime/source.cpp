#include "runtime/source.h"

#include "core/files.h"
#include "engines/onnx/engine.h"
#include "pipeline/bundle.h"
#include "pipeline/pipeline_file.h"
#include "pipeline/resolve.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// Chooses the engine.
std::shared_ptr<const StageModel> load_stage(const StageFiles& files) {
  require_file(files.lib);
  const std::string extension = extension_of(files.lib);
  if (extension == ".so" || extension == ".tar") {
    fail("{} looks like a TVM module; this version of Sluice runs ONNX models only", files.lib.string());
  }
  return load_onnx_stage(files);
}

}  // namespace

Source open_source(const fs::path& path) {
  const bool is_folder = fs::is_directory(path);
  const fs::path file = is_folder ? path / kBundleManifest : path;
  if (is_folder && !fs::exists(file)) {
    fail("the folder {} has no {}; name a bundle, a pipeline file or an .onnx file", path.string(),
         kBundleManifest);
  }
  if (const std::string extension = extension_of(file); extension != ".yaml" && extension != ".yml") {
    return {Source::Kind::kModel, path, single_stage(load_stage({.lib = file}), {.file = file})};
  }
  auto [pipeline, is_bundle] = read_pipeline_file(file, load_stage);
  return {is_bundle ? Source::Kind::kBundle : Source::Kind::kPipelineFile, path, std::move(pipeline)};
}

std::string_view name_of(Source::Kind kind) {
  switch (kind) {
    case Source::Kind::kModel: return "model";
    case Source::Kind::kPipelineFile: return "pipeline";
    case Source::Kind::kBundle: break;
  }
  return "bundle";
}

}  // namespace sluice
