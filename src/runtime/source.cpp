#include "runtime/source.h"

#include "core/files.h"
#include "engines/onnx/engine.h"
#include "engines/tvm/engine.h"
#include "pipeline/bundle.h"
#include "pipeline/pipeline_file.h"
#include "pipeline/resolve.h"
#include "runtime/tvm_pipeline.h"

namespace sluice {

namespace fs = std::filesystem;

std::shared_ptr<const StageModel> load_stage(const StageFiles& files) {
  if (!fs::is_directory(files.lib)) require_file(files.lib);
  if (tvm::is_tvm_module(files.lib)) return tvm::load_tvm_stage(files);
  if (fs::is_directory(files.lib)) {
    fail("the folder {} has no {} and no TVM library; name a bundle, a pipeline file or a model",
         files.lib.string(), kBundleManifest);
  }
  return load_onnx_stage(files);
}

std::string engine_versions() {
  return onnx_engine_version();
}

Source open_source(const fs::path& path) {
  const bool is_folder = fs::is_directory(path);
  const fs::path manifest = is_folder && fs::exists(path / kBundleManifest) ? path / kBundleManifest : path;
  if (const std::string extension = extension_of(manifest); extension == ".yaml" || extension == ".yml") {
    auto [pipeline, is_bundle] = read_pipeline_file(manifest, load_stage);
    return {is_bundle ? Source::Kind::kBundle : Source::Kind::kPipelineFile, path, std::move(pipeline)};
  }
  if (const auto config = find_tvm_pipeline(path)) {
    return {Source::Kind::kTvmPipeline, path, read_tvm_pipeline(*config)};
  }
  return {Source::Kind::kModel, path, single_stage(load_stage({.lib = path}), {.file = path})};
}

std::string_view name_of(Source::Kind kind) {
  switch (kind) {
    case Source::Kind::kModel: return "model";
    case Source::Kind::kPipelineFile: return "pipeline";
    case Source::Kind::kTvmPipeline: return "tvm-pipeline";
    case Source::Kind::kBundle: break;
  }
  return "bundle";
}

}  // namespace sluice
