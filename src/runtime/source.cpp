#include "runtime/source.h"

#include "core/files.h"
#include "core/json_value.h"
#include "engines/onnx/engine.h"
#include "engines/remote/engine.h"
#include "engines/tvm/engine.h"
#include "pipeline/bundle.h"
#include "pipeline/pipeline_file.h"
#include "pipeline/resolve.h"
#include "runtime/tvm_pipeline.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

std::vector<TensorSpec> read_specs(const JsonValue& list) {
  std::vector<TensorSpec> specs;
  for (const JsonValue& item : list.items()) {
    TensorSpec& spec = specs.emplace_back(
        item.at("name").text(), parse_data_type(item.at("datatype").text()).value_or(DataType::kOpaque));
    if (const auto optional = item.find("optional")) spec.optional = optional->truth();
    const auto shape = item.find("shape");
    if (!shape) continue;
    spec.dims.emplace();
    for (const JsonValue& size : shape->items())
      spec.dims->push_back({std::max(size.integer(), Dim::kDynamic)});
  }
  return specs;
}

// It is a TVM graph, or an ONNX stage's signature.
Signature read_signature(const fs::path& file, const std::vector<std::string>& inputs) {
  const MappedFile mapped(file);
  return with_context(file.string(), [&] {
    const JsonValue json = JsonValue::parse(mapped.text());
    if (json.find("nodes")) return tvm::signature_of_graph(mapped.text(), inputs);
    return Signature{read_specs(json.at("inputs")), read_specs(json.at("outputs"))};
  });
}

Signature ask_hosts(const std::string& stage, const std::vector<Device>& hosts,
                    const RemoteOptions& options) {
  for (auto host = hosts.begin();; ++host) {
    try {
      return remote::ask_for_signature(*host, stage, options);
    } catch (const Error& error) {
      if (host + 1 == hosts.end())
        fail("it has no files here, so its host must tell its signature: {}", error.what());
    }
  }
}

// Its addresses are this host's own, and a bundle's cores were chosen with the other stages beside it.
void move_to_this_host(Source& source) {
  std::erase_if(source.pipeline.stages.front().devices, [&](const Device& device) {
    return device.is_remote() || (device.is_cpu() && source.kind != Source::Kind::kPipelineFile);
  });
}

void keep_only(Source& source, const std::string& name) {
  if (source.kind == Source::Kind::kModel)
    fail(ErrorCode::kUsage, "{} is a single model, and has no stage {}; name a bundle", source.path.string(),
         quote(name));
  const std::vector<Stage> stages = std::move(source.pipeline.stages);
  const auto index = index_of(stages, name);
  if (!index)
    fail("{} has no stage {}; {}", source.path.string(), quote(name), suggest(name, names_of(stages)));
  source.pipeline = single_stage(stages[*index].model, stages[*index].where);
  source.pipeline.stages.front().name = name;
  source.pipeline.stages.front().devices = stages[*index].devices;
}

Source read_source(const fs::path& path, const SourceOptions& options) {
  const bool is_folder = fs::is_directory(path);
  const fs::path manifest = is_folder && fs::exists(path / kBundleManifest) ? path / kBundleManifest : path;
  if (const std::string extension = extension_of(manifest); extension == ".yaml" || extension == ".yml") {
    const StageReaders readers{load_stage, read_signature,
                               [&](const std::string& stage, const std::vector<Device>& hosts) {
                                 return ask_hosts(stage, hosts, options.remote);
                               }};
    auto [pipeline, is_bundle] = options.stage.empty() ? read_pipeline_file(manifest, readers)
                                                       : read_one_stage(manifest, options.stage, readers);
    return {is_bundle ? Source::Kind::kBundle : Source::Kind::kPipelineFile, path, std::move(pipeline)};
  }
  const auto config = find_tvm_pipeline(path);
  Source source =
      config ? Source{Source::Kind::kTvmPipeline, path, read_tvm_pipeline(*config)}
             : Source{Source::Kind::kModel, path, single_stage(load_stage({.lib = path}), {.file = path})};
  if (!options.stage.empty()) keep_only(source, options.stage);
  return source;
}

}  // namespace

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

Source open_source(const fs::path& path, const SourceOptions& options) {
  Source source = read_source(path, options);
  if (!options.stage.empty()) move_to_this_host(source);
  source.pipeline.link = options.link.value_or(source.pipeline.link);
  for (Stage& stage : source.pipeline.stages) stage.precision = options.precision.value_or(stage.precision);
  source.pipeline.remote = options.remote;
  return source;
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
