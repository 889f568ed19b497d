#include "source/source.h"

#include "base/files.h"
#include "engines/registry.h"
#include "formats/tvm/pipeline_folder.h"
#include "pipeline/bundle.h"
#include "pipeline/pipeline_file.h"
#include "pipeline/resolve.h"
#include "sites/remote/remote.h"
#include "source/language_model.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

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

// Drops devices from a stage that is served alone: the addresses in its file lead to this host, and a
// bundle's cores were chosen with the other stages beside it.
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

void make_outputs_plain(Pipeline& pipeline) {
  for (std::size_t index = 0; index < pipeline.stages.size(); ++index) {
    Stage& stage = pipeline.stages[index];
    const auto reads_a_map_of_it = [&](const Stage& reader) {
      return std::ranges::any_of(reader.bindings, [&](const Binding& binding) {
        return binding.source.stage == index && pipeline.spec_of(binding.source).type == DataType::kOpaque;
      });
    };
    ModelPtr plain = stage.model->with_plain_outputs();
    if (!plain || std::ranges::any_of(pipeline.stages, reads_a_map_of_it)) continue;
    stage.checksum = checksum_of(stage);
    stage.model = std::move(plain);
    for (std::size_t i = 0; i < pipeline.outputs.size(); ++i) {
      if (pipeline.outputs[i].stage != index) continue;
      pipeline.signature.outputs[i].type = pipeline.spec_of(pipeline.outputs[i]).type;
      pipeline.signature.outputs[i].dims = pipeline.spec_of(pipeline.outputs[i]).dims;
    }
  }
}

// Reads a source, and the pipelines that are its stages.
class SourceReader {
 public:
  SourceReader(const SourceOptions& options, const std::shared_ptr<Snapshot>& snapshot)
      : readers_{snapshot, [snapshot](const StageFiles& files) { return load_model(files, *snapshot); },
                 [snapshot](const fs::path& file, const std::vector<std::string>& inputs) {
                   const MappedFile json(snapshot->take(file).path);
                   return with_context(file.string(), [&] { return read_signature(json.text(), inputs); });
                 },
                 [&options](const std::string& stage, const std::vector<Device>& hosts) {
                   return ask_hosts(stage, hosts, options.remote);
                 },
                 [this](const fs::path& path) { return read_stage(path); }} {}

  Source read(const fs::path& path, const SourceOptions& options) {
    Source source{.path = path, .snapshot = readers_.snapshot};
    if (const fs::path manifest = manifest_of(path); !manifest.empty() || !options.text.empty()) {
      const YamlValue root = options.text.empty() ? YamlValue::load(manifest, source.snapshot.get())
                                                  : YamlValue::parse(options.text, path);
      PipelineFile file = options.stage.empty() ? read_pipeline_file(root, readers_)
                                                : read_one_stage(root, options.stage, readers_);
      source.kind = file.is_bundle ? Source::Kind::kBundle : Source::Kind::kPipelineFile;
      source.pipeline = std::move(file.pipeline);
      return source;
    }
    if (is_language_model(path) && options.stage.empty()) {
      source.pipeline = read_language_model(path, options.operators, *source.snapshot);
      return source;
    }
    const auto config = find_tvm_pipeline(path);
    source.kind = config ? Source::Kind::kTvmPipeline : Source::Kind::kModel;
    source.pipeline = config ? read_tvm_pipeline(*config, readers_)
                             : single_stage(readers_.load({.lib = path,
                                                           .companions = options.operators,
                                                           .archive = {.shapes = options.shapes}}),
                                            {.file = path});
    if (!options.stage.empty()) keep_only(source, options.stage);
    return source;
  }

 private:
  static constexpr std::size_t kMostLevels = 8;
  static constexpr std::size_t kMostNested = 256;

  // Empty unless the path is a pipeline file or a bundle.
  static fs::path manifest_of(const fs::path& path) {
    if (fs::is_directory(path) && fs::exists(path / kBundleManifest)) return path / kBundleManifest;
    return extension_of(path) == ".yaml" || extension_of(path) == ".yml" ? path : fs::path();
  }

  std::optional<Pipeline> read_stage(const fs::path& path) {
    if (manifest_of(path).empty() && !(fs::exists(path) && find_tvm_pipeline(path))) return std::nullopt;
    const fs::path real = fs::weakly_canonical(path);
    if (std::ranges::count(open_, real) > 0) fail("{} is a stage of itself; name another", path.string());
    if (open_.size() == kMostLevels || ++nested_ > kMostNested)
      fail("pipelines may be stages of others up to {} levels deep, and {} times in all", kMostLevels,
           kMostNested);
    open_.push_back(real);
    Source inner = read(path, {});
    open_.pop_back();
    for (Stage& stage : inner.pipeline.stages) {  // an export's cores suit it alone on its machine
      if (inner.kind != Source::Kind::kPipelineFile)
        std::erase_if(stage.devices, std::mem_fn(&Device::is_cpu));
    }
    return std::move(inner.pipeline);
  }

  const StageReaders readers_;
  std::vector<fs::path> open_;
  std::size_t nested_ = 0;
};

Source read_source(const fs::path& path, const SourceOptions& options,
                   const std::shared_ptr<Snapshot>& snapshot) {
  SourceReader reader(options, snapshot);
  Source source = reader.read(path, options);
  if (!options.operators.empty() && source.kind != Source::Kind::kModel)
    fail(ErrorCode::kUsage, "{} is a pipeline; list the libraries under `operators` in its stages",
         path.string());
  if (!options.state.empty() && source.kind != Source::Kind::kModel)
    fail(ErrorCode::kUsage, "{} is a pipeline; give its stages their `state`", path.string());
  if (!options.state.empty() && source.pipeline.language)
    fail(ErrorCode::kUsage, "{} is a language model, whose cache is its state already", path.string());
  with_context(path.string(), [&] { add_states(source.pipeline, options.state); });
  if (options.stage.empty() && source.pipeline.states.size() == source.pipeline.outputs.size())
    fail("{} has no output but its state; write a pipeline file that binds that to an output too",
         path.string());
  if (!options.stage.empty()) move_to_this_host(source);
  source.pipeline.link = options.link.value_or(source.pipeline.link);
  set_compute(source, options.compute);
  source.pipeline.remote = options.remote;
  source.pipeline.rows_independent |= options.rows_independent;
  if (options.plain_outputs) make_outputs_plain(source.pipeline);
  return source;
}

}  // namespace

void set_compute(Source& source, const Compute& compute) {
  std::optional<Error> refusal;
  bool was_taken = compute.engine.empty();
  for (Stage& stage : source.pipeline.stages) {
    Compute own = compute;
    const bool is_here = !stage.is_remote();
    if (is_here && !stage.compute.engine.empty())
      with_context(stage.where.text(), [&] { engine_named(stage.compute.engine, *stage.model); });
    try {
      if (is_here && !own.engine.empty()) engine_named(own.engine, *stage.model);
      was_taken = true;
    } catch (const Error& error) {
      refusal = error;
      own.engine.clear();
    }
    stage.compute.override_with(own);
  }
  if (!was_taken && refusal) fail(ErrorCode::kUsage, "{}: {}", source.path.string(), refusal->what());
}

Source open_source(const fs::path& path, const SourceOptions& options, Snapshot::Mode mode) {
  constexpr int kMostAttempts = 5;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const auto snapshot = std::make_shared<Snapshot>(mode);
    try {
      Source source = read_source(path, options, snapshot);
      if (!snapshot->is_stale()) return source;
    } catch (const std::exception&) {
      if (!snapshot->is_stale()) throw;
    }
  }
  fail("the files of {} keep changing while they are read; try again when they are complete", path.string());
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
