#include "pipeline/pipeline_file.h"

#include <fmt/ranges.h>
#include <yaml-cpp/emitter.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/checksum.h"
#include "base/files.h"
#include "base/quantities.h"
#include "base/text.h"
#include "base/yaml_value.h"
#include "pipeline/language_keys.h"
#include "pipeline/lazy_model.h"
#include "pipeline/resolve.h"
#include "pipeline/splice.h"
#include "pipeline/stage_keys.h"
#include "pipeline/state.h"
#include "tensor/npz.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

void check_format(const YamlValue& root) {
  const YamlValue* format = root.find("format");
  if (format != nullptr && format->count(1) > kPipelineFormat) {
    fail_at(format->where(), "format {} is newer than this Sluice reads ({}); upgrade Sluice", format->text(),
            kPipelineFormat);
  }
}

// A file that a stage names.
struct NamedFile {
  fs::path path;
  Location where;
  bool may_be_folder = false;  // of a TVM module
  std::optional<YamlValue> checksum;

  void verify(Snapshot& snapshot) const {
    if (may_be_folder && !checksum && fs::is_directory(path)) return;
    with_context(where.text(), [&] { require_file(path); });
    if (checksum && with_context(where.text(), [&] { return snapshot.checksum_of(path); }) !=
                        lower_case(checksum->text())) {
      fail_at(checksum->where(),
              "{} does not match its checksum: it was damaged or changed; copy or export the bundle again",
              quote(checksum->name()));
    }
  }
};

struct NamedFiles {
  StageFiles paths;
  std::vector<NamedFile> all;

  void verify(Snapshot& snapshot) const {
    for (const NamedFile& file : all) file.verify(snapshot);
  }

  std::string checksum() const {
    std::string joined;
    for (const NamedFile& file : all) joined += file.checksum ? lower_case(file.checksum->text()) : "";
    return joined.empty() ? "" : checksum_of_text(joined + paths.settings());
  }
};

// A pipeline file's top level, with its checksums by path.
class Manifest {
 public:
  Manifest(const YamlValue& root, Snapshot& snapshot) : snapshot_(snapshot), root_(root) {
    check_format(root_);  // first, as a newer format may have keys that we do not know
    root_.expect_keys({"format", "batch", "rows_independent", "sample", "link", "inputs", "stages", "outputs",
                       "checksums", "language"});
    if (!is_bundle()) return;
    for (const YamlValue& entry : root_.at("checksums").entries())
      checksums_.emplace((fs::path(root_.where().file).parent_path() / entry.name()).lexically_normal(),
                         entry);
  }

  bool is_bundle() const { return root_.find("checksums") != nullptr; }

  NamedFiles files_of(const YamlValue& stage) {
    NamedFiles files{read_stage_files(stage)};
    for (const fs::path& path : files.paths.all())
      files.all.push_back(named(
          {path, place_of_file(stage, path), path == files.paths.lib && stage.find("model") != nullptr}));
    return files;
  }

  // A host need not have the sample of a stage that it does not run.
  StoredSample sample_of(const YamlValue& owner, bool may_be_absent) {
    const YamlValue* value = owner.find("sample");
    if (value == nullptr) return nullptr;
    named_.insert(value->path().lexically_normal());
    if (may_be_absent && !fs::exists(value->path())) return nullptr;
    const NamedFile file = named({value->path(), value->where()});
    file.verify(snapshot_);
    return with_context(file.where.text(), [&] {
      return std::make_shared<const std::vector<NamedTensor>>(read_npz(snapshot_.take(file.path).path));
    });
  }

  std::optional<Language> language(bool with_files) {
    const YamlValue* value = root_.find("language");
    if (value == nullptr) return std::nullopt;
    Language language = read_language(*value);
    const YamlValue* files = with_files ? value->find("files") : nullptr;
    for (const YamlValue& item : files != nullptr ? files->items() : std::vector<YamlValue>()) {
      const NamedFile file = named({item.path(), item.where()});
      if (std::ranges::count(kTextFiles, file.path.filename().string()) == 0)
        fail_at(item.where(), "a language model's files are {}", fmt::join(kTextFiles, ", "));
      file.verify(snapshot_);
      language.text_files[file.path.filename()] = snapshot_.take_text(file.path);
    }
    return language;
  }

  // Verifies the files that no stage names, such as a model's external data.
  void verify_the_rest() const {
    for (const auto& [path, entry] : checksums_) {
      if (!named_.contains(path)) NamedFile{path, entry.where(), false, entry}.verify(snapshot_);
    }
  }

 private:
  NamedFile named(NamedFile file) {
    if (!is_bundle()) return file;
    const auto found = checksums_.find(*named_.insert(file.path.lexically_normal()).first);
    if (found == checksums_.end()) {
      file.verify(snapshot_);
      fail_at(file.where, "{} has no checksum; add one, or remove `checksums` from the file",
              quote(file.path.lexically_proximate(fs::path(root_.where().file).parent_path()).string()));
    }
    file.checksum = found->second;
    return file;
  }

  Snapshot& snapshot_;
  const YamlValue& root_;
  std::map<fs::path, YamlValue> checksums_;
  std::set<fs::path> named_;
};

bool says_rows_are_independent(const YamlValue& owner) {
  const YamlValue* word = owner.find("rows_independent");
  return word != nullptr && word->truth();
}

std::optional<std::uint64_t> memory_of(const YamlValue& stage) {
  const YamlValue* memory = stage.find("memory");
  return memory != nullptr ? std::optional(memory->parsed(parse_size)) : std::nullopt;
}

std::vector<PipelineDraft::Binding> read_bindings(const YamlValue& mapping) {
  std::vector<PipelineDraft::Binding> bindings;
  for (const YamlValue& entry : mapping.entries()) {
    bindings.push_back({entry.name(), entry.text(), entry.where()});
  }
  return bindings;
}

// Leaves the stage without its model.
PipelineDraft::Stage read_stage(const YamlValue& value) {
  value.expect_keys({"model",
                     "lib",
                     "json",
                     "params",
                     "operators",
                     "python",
                     "options",
                     "interpreter",
                     "files",
                     "folder",
                     "device",
                     "precision",
                     "inputs",
                     "param_groups",
                     "links",
                     "rows_independent",
                     "sample",
                     "state",
                     "memory",
                     "engine",
                     "flush_underflow",
                     "cuda_graphs",
                     "order_by_events",
                     "model_name",
                     "shapes"});
  PipelineDraft::Stage stage{.name = value.name(), .where = value.where()};
  if (const YamlValue* inputs = value.find("inputs")) stage.bindings = read_bindings(*inputs);
  if (const YamlValue* state = value.find("state")) stage.state = read_bindings(*state);
  if (const YamlValue* device = value.find("device")) stage.devices = read_devices(*device);
  stage.compute = read_compute(value);
  if (const YamlValue* groups = value.find("param_groups")) {
    for (const YamlValue& group : groups->items()) stage.param_groups.push_back(group.text());
  }
  return stage;
}

ModelPtr load_here(const YamlValue& value, const NamedFiles& files, const StageReaders& readers) {
  if (files.paths.lib.empty()) refuse_stage_files(value);
  files.verify(*readers.snapshot);
  return with_context(value.where().text(), [&] { return readers.load(files.paths); });
}

// Nothing unless the stage's `model` is a pipeline.
std::optional<Pipeline> read_inner(const YamlValue& value, const StageReaders& readers) {
  const YamlValue* model = value.find("model");
  if (model == nullptr) return std::nullopt;
  const fs::path path = model->path();
  std::optional<Pipeline> inner =
      with_context(model->where().text(), [&] { return readers.load_pipeline(path); });
  if (inner && read_stage_files(value).all().size() > 1)
    fail_at(value.where(), "its `model` is a pipeline, so it can name no other file; remove them");
  return inner;
}

ModelPtr read_model(const YamlValue& value, const PipelineDraft::Stage& stage, const NamedFiles& files,
                    const StageReaders& readers) {
  const StageFiles& paths = files.paths;
  const bool is_remote = !stage.devices.empty() && std::ranges::all_of(stage.devices, &Device::is_remote);
  if (!is_remote || paths.json.empty() != paths.lib.empty()) return load_here(value, files, readers);
  if (!paths.json.empty())
    std::ranges::find(files.all, paths.json, &NamedFile::path)->verify(*readers.snapshot);
  std::vector<std::string> inputs = names_of(stage.bindings);
  std::ranges::copy(names_of(stage.state), std::back_inserter(inputs));
  Signature signature = with_context(value.where().text(), [&] {
    return paths.json.empty() ? readers.ask(stage.name, stage.devices) : readers.describe(paths.json, inputs);
  });
  return make_lazy_model(
      std::move(signature), paths, [named = files, snapshot = readers.snapshot] { named.verify(*snapshot); },
      readers.load);
}

// The outputs of that stage that the file binds anything to.
std::set<std::string> outputs_read(const YamlValue& root, const Stage& stage) {
  std::vector<PipelineDraft::Binding> bindings = read_bindings(root.at("outputs"));
  for (const YamlValue& reader : root.at("stages").entries()) {
    if (const YamlValue* inputs = reader.find("inputs"))
      std::ranges::move(read_bindings(*inputs), std::back_inserter(bindings));
  }
  std::set<std::string> names;
  for (std::size_t i = 0; const TensorSpec& output : stage.model->signature().outputs) {
    for (const std::string& name : {output.name, std::to_string(i++)}) {
      if (std::ranges::count(bindings, stage.name + "." + name, &PipelineDraft::Binding::source) > 0)
        names.insert(output.name);
    }
  }
  return names;
}

// The hosts of the stages that read this entry of `stages`.
std::vector<Device> hosts_that_read(const YamlValue& stages, const std::string& name) {
  std::vector<Device> hosts;
  for (const YamlValue& reader : stages.entries()) {
    const YamlValue* inputs = reader.find("inputs");
    const YamlValue* device = reader.find("device");
    const auto reads_it = [&](const auto& binding) { return binding.source.starts_with(name + "."); };
    if (inputs != nullptr && device != nullptr && std::ranges::any_of(read_bindings(*inputs), reads_it))
      std::ranges::copy_if(read_devices(*device), std::back_inserter(hosts), &Device::is_remote);
  }
  return hosts;
}

// A stage that is served alone has its model's own inputs and outputs.
Pipeline alone(const Stage& stage, const StateNames& state, const std::set<std::string>& also_read = {}) {
  Pipeline pipeline = single_stage(stage.model, stage.where);
  with_context(stage.where.text(), [&] { add_states(pipeline, state, also_read); });
  Stage& only = pipeline.stages.front();
  only.name = stage.name;
  only.devices = stage.devices;
  only.compute = stage.compute;
  only.checksum = stage.checksum;
  only.rows_independent = stage.rows_independent;
  only.memory = stage.memory;
  pipeline.sample = stage.sample;
  return pipeline;
}

Pipeline piece_alone(const Pipeline& pieces, std::size_t index) {
  Pipeline pipeline = alone(pieces.stages[index], state_names_of(pieces, index));
  for (const Stage& reader : pieces.stages) {
    if (std::ranges::any_of(reader.bindings, [&](const Binding& each) { return each.source.stage == index; }))
      std::ranges::copy_if(reader.devices, std::back_inserter(pipeline.next_hosts), &Device::is_remote);
  }
  return pipeline;
}

void read_links(const YamlValue& links, const Pipeline& pipeline, Stage& stage) {
  std::vector<std::string> producers;
  for (const Binding& binding : stage.bindings) {
    if (!binding.source.from_request()) producers.push_back(pipeline.stages[binding.source.stage].name);
  }
  for (const YamlValue& link : links.entries()) {
    if (std::ranges::count(producers, link.name()) == 0)
      fail_at(link.where(), "it reads no stage {}; {}", quote(link.name()), suggest(link.name(), producers));
    if (!stage.links.emplace(link.name(), link.parsed(parse_link_choice)).second)
      fail_at(link.where(), "the link from {} is given twice; remove one", quote(link.name()));
  }
}

void emit_stage(YAML::Emitter& out, const Pipeline& pipeline, std::size_t index, const StageFiles& files) {
  const Stage& stage = pipeline.stages[index];
  out << stage.name << YAML::BeginMap;
  emit_stage_files(out, files);
  if (stage.devices.size() == 1) out << "device" << stage.devices.front().name();
  if (stage.devices.size() > 1) {
    out << "device" << YAML::Flow << YAML::BeginSeq;
    for (const Device& device : stage.devices) out << YAML::DoubleQuoted << device.name();
    out << YAML::EndSeq;
  }
  for (const Json keys = keys_of(stage.compute); const auto& [key, value] : keys.items())
    out << key << (value.is_string() ? value.get<std::string>() : value.dump());
  if (stage.rows_independent) out << "rows_independent" << true;
  if (stage.memory) out << "memory" << *stage.memory;
  if (stage.sample) out << "sample" << (fs::path(stage.name) / kSampleFile).string();
  if (!stage.param_groups.empty()) {
    out << "param_groups" << YAML::Flow << YAML::BeginSeq;
    for (const std::string& group : stage.param_groups) out << YAML::DoubleQuoted << group;
    out << YAML::EndSeq;
  }
  if (!stage.links.empty()) {
    out << "links" << YAML::Flow << YAML::BeginMap;
    for (const auto& [producer, choice] : stage.links)
      out << YAML::DoubleQuoted << producer << std::string(name_of(choice));
    out << YAML::EndMap;
  }
  if (const StateNames state = state_names_of(pipeline, index); !state.empty()) {
    out << "state" << YAML::BeginMap;
    for (const auto& [input, output] : state)
      out << YAML::DoubleQuoted << input << YAML::DoubleQuoted << output;
    out << YAML::EndMap;
  }
  out << "inputs" << YAML::BeginMap;
  for (const Binding& binding : stage.bindings) {
    if (is_state(pipeline, binding.source)) continue;
    out << YAML::DoubleQuoted << stage.model->signature().inputs[binding.input].name;
    out << YAML::DoubleQuoted << pipeline.name_of(binding.source);
  }
  out << YAML::EndMap << YAML::EndMap;
}

}  // namespace

std::vector<Device> read_devices(const YamlValue& value) {
  std::vector<Device> devices;
  for (const YamlValue& item : value.items()) devices.push_back(item.parsed(Device::parse));
  if (devices.empty())
    fail_at(value.where(), "{} lists no device; name one, or leave the key out", quote(value.name()));
  return devices;
}

PipelineFile read_pipeline_file(const YamlValue& root, const StageReaders& readers) {
  Manifest manifest(root, *readers.snapshot);
  PipelineDraft draft{.where = root.where()};
  if (const YamlValue* inputs = root.find("inputs")) {
    draft.inputs.emplace();
    for (const YamlValue& name : inputs->items()) draft.inputs->push_back(name.text());
  }
  std::map<std::string, NamedFiles> files;
  std::map<std::string, Pipeline> nested;
  for (const YamlValue& entry : root.at("stages").entries()) {
    const YamlValue value = entry.about("stage " + quote(entry.name()));
    PipelineDraft::Stage& stage = draft.stages.emplace_back(read_stage(value));
    if (std::optional<Pipeline> inner = read_inner(value, readers)) {
      stage.model = make_lazy_model(inner->signature, {}, [] {}, readers.load);  // until it is spliced in
      for (const auto& [input, output] : state_names_of(*inner))
        stage.state.push_back({input, output, stage.where});
      nested[stage.name] = std::move(*inner);
    } else {
      stage.model = read_model(value, stage, files[stage.name] = manifest.files_of(value), readers);
    }
  }
  draft.outputs = read_bindings(root.at("outputs"));
  Pipeline pipeline = resolve(draft);
  if (const YamlValue* batch = root.find("batch")) {
    pipeline.batch = batch->count(1);
    if (pipeline.batch > kLargestPlannedBatch)
      fail_at(batch->where(), "`batch` must be at most {}", kLargestPlannedBatch);
  }
  if (const YamlValue* link = root.find("link")) pipeline.link = link->parsed(parse_link_choice);
  for (Stage& stage : pipeline.stages) {
    stage.checksum = files[stage.name].checksum();
    const YamlValue& written = *std::ranges::find(root.at("stages").entries(), stage.name, &YamlValue::name);
    stage.rows_independent = says_rows_are_independent(written);
    stage.memory = memory_of(written);
    stage.sample = manifest.sample_of(written, stage.is_remote());
    if (const YamlValue* links = written.find("links"))
      read_links(links->about("stage " + quote(stage.name)), pipeline, stage);
  }
  pipeline.rows_independent = says_rows_are_independent(root);
  pipeline.sample = manifest.sample_of(root, false);
  pipeline.language = manifest.language(true);
  manifest.verify_the_rest();
  for (std::size_t index = pipeline.stages.size(); index-- > 0;) {
    if (auto inner = nested.extract(pipeline.stages[index].name))
      pipeline = splice(std::move(pipeline), index, std::move(inner.mapped()));
  }
  return {.pipeline = std::move(pipeline), .is_bundle = manifest.is_bundle()};
}

PipelineFile read_one_stage(const YamlValue& root, const std::string& stage, const StageReaders& readers) {
  Manifest manifest(root, *readers.snapshot);
  const YamlValue& stages = root.at("stages");
  std::vector<std::string> known;
  for (const YamlValue& entry : stages.entries()) {
    const YamlValue value = entry.about("stage " + quote(entry.name()));
    const bool may_hold_it = stage == entry.name() || stage.starts_with(entry.name() + "-");
    std::optional<Pipeline> inner = may_hold_it ? read_inner(value, readers) : std::nullopt;
    if (!inner && stage != entry.name()) {
      known.push_back(entry.name());
      continue;
    }
    const PipelineDraft::Stage drafted = read_stage(value);
    Stage found{.name = entry.name(),
                .devices = drafted.devices,
                .where = value.where(),
                .compute = drafted.compute,
                .rows_independent = says_rows_are_independent(value),
                .memory = memory_of(value)};
    StateNames state = inner ? state_names_of(*inner) : StateNames();
    for (const PipelineDraft::Binding& each : drafted.state) state[each.name] = each.source;
    const auto served = [&](Pipeline pipeline) {
      std::ranges::move(hosts_that_read(stages, entry.name()), std::back_inserter(pipeline.next_hosts));
      pipeline.language = manifest.language(false);
      return PipelineFile{std::move(pipeline), manifest.is_bundle()};
    };
    if (!inner) {
      const NamedFiles files = manifest.files_of(value);
      found.model = load_here(value, files, readers);
      found.checksum = files.checksum();
      found.sample = manifest.sample_of(value, false);
      return served(alone(found, state, outputs_read(root, found)));
    }
    found.model = make_lazy_model(inner->signature, {}, [] {}, readers.load);
    const Pipeline pieces = splice(alone(found, state), 0, std::move(*inner));
    if (const auto piece = index_of(pieces.stages, stage)) return served(piece_alone(pieces, *piece));
    std::ranges::copy(names_of(pieces.stages), std::back_inserter(known));
  }
  fail_at(stages.where(), "there is no stage {}; {}", quote(stage), suggest(stage, known));
}

// Tensor names are always quoted: other YAML readers would take "123" or "y" for a number or a truth value.
std::string format_pipeline_file(const Pipeline& pipeline, const std::vector<StageFiles>& files,
                                 const std::map<std::string, std::string>& checksums) {
  YAML::Emitter out;
  out << YAML::BeginMap << "format" << kPipelineFormat;
  if (pipeline.batch > 1) out << "batch" << pipeline.batch;
  if (pipeline.rows_independent) out << "rows_independent" << true;
  if (pipeline.sample) out << "sample" << std::string(kSampleFile);
  if (pipeline.link != LinkChoice::kAuto) out << "link" << std::string(name_of(pipeline.link));
  if (pipeline.language) emit_language(out << "language", *pipeline.language);
  out << "inputs" << YAML::Flow << YAML::BeginSeq;
  for (const TensorSpec& input : without_states(pipeline).inputs) out << YAML::DoubleQuoted << input.name;
  out << YAML::EndSeq << "stages" << YAML::BeginMap;
  for (std::size_t i = 0; i < pipeline.stages.size(); ++i) {
    emit_stage(out, pipeline, i, files[i]);
  }
  out << YAML::EndMap << "outputs" << YAML::BeginMap;
  for (std::size_t i = 0; i < pipeline.outputs.size(); ++i) {
    if (is_state_output(pipeline, i)) continue;
    out << YAML::DoubleQuoted << pipeline.signature.outputs[i].name;
    out << YAML::DoubleQuoted << pipeline.name_of(pipeline.outputs[i]);
  }
  out << YAML::EndMap << "checksums" << YAML::BeginMap;
  for (const auto& [path, checksum] : checksums) out << path << checksum;
  out << YAML::EndMap << YAML::EndMap;
  if (!out.good()) fail(ErrorCode::kInternal, "cannot write the pipeline file: {}", out.GetLastError());
  return std::string(out.c_str()) + "\n";
}

}  // namespace sluice
