#include "pipeline/pipeline_file.h"

#include <yaml-cpp/emitter.h>

#include <algorithm>
#include <set>

#include "core/files.h"
#include "core/text.h"
#include "pipeline/checksum.h"
#include "pipeline/resolve.h"
#include "pipeline/yaml_value.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

using VerifiedFiles = std::optional<std::set<fs::path>>;  // absent outside a bundle

void check_format(const YamlValue& root) {
  const YamlValue* format = root.find("format");
  if (format != nullptr && format->count(1) > kPipelineFormat) {
    fail_at(format->where(), "format {} is newer than this Sluice reads ({}); upgrade Sluice", format->text(),
            kPipelineFormat);
  }
}

VerifiedFiles verify_checksums(const YamlValue& root, const fs::path& folder) {
  const YamlValue* checksums = root.find("checksums");
  if (checksums == nullptr) return std::nullopt;
  std::set<fs::path> verified;
  for (const YamlValue& entry : checksums->entries()) {
    const fs::path file = folder / entry.name();
    if (with_context(entry.where().text(), [&] { return checksum_of(file); }) != lower_case(entry.text())) {
      fail_at(entry.where(),
              "{} does not match its checksum: it was damaged or changed; copy or export the bundle again",
              quote(entry.name()));
    }
    verified.insert(file.lexically_normal());
  }
  return verified;
}

StageFiles read_stage_files(const YamlValue& stage, const VerifiedFiles& verified) {
  const auto path_at = [&](std::string_view key) -> fs::path {
    const YamlValue* value = stage.find(key);
    if (value == nullptr) return {};
    fs::path path = value->path();
    const bool may_be_folder = key == "model" && fs::is_directory(path);  // of a TVM module
    if (!may_be_folder) with_context(value->where().text(), [&] { require_file(path); });
    if (verified && !verified->contains(path.lexically_normal())) {
      fail_at(value->where(), "{} has no checksum; add one, or remove `checksums` from the file",
              quote(value->text()));
    }
    return path;
  };
  const bool has_model = stage.find("model") != nullptr;
  if (has_model == (stage.find("lib") != nullptr)) {
    fail_at(stage.where(), "give either `model`, or `lib` with `json` and `params`");
  }
  return {.lib = path_at(has_model ? "model" : "lib"), .json = path_at("json"), .params = path_at("params")};
}

std::vector<PipelineDraft::Binding> read_bindings(const YamlValue& mapping) {
  std::vector<PipelineDraft::Binding> bindings;
  for (const YamlValue& entry : mapping.entries()) {
    bindings.push_back({entry.name(), entry.text(), entry.where()});
  }
  return bindings;
}

PipelineDraft::Stage read_stage(const YamlValue& value, const VerifiedFiles& verified,
                                const StageLoader& load_stage) {
  value.expect_keys({"model", "lib", "json", "params", "device", "inputs", "param_groups", "links"});
  PipelineDraft::Stage stage{.name = value.name(), .where = value.where()};
  if (const YamlValue* inputs = value.find("inputs")) stage.bindings = read_bindings(*inputs);
  if (const YamlValue* device = value.find("device")) stage.devices = device->devices();
  if (const YamlValue* groups = value.find("param_groups")) {
    for (const YamlValue& group : groups->items()) stage.param_groups.push_back(group.text());
  }
  const StageFiles files = read_stage_files(value, verified);
  stage.model = with_context(value.where().text(), [&] { return load_stage(files); });
  return stage;
}

LinkChoice read_link(const YamlValue& value) {
  const std::string& text = value.text();
  return with_context(value.where().text(), [&] { return parse_link_choice(text); });
}

void read_links(const YamlValue& links, const Pipeline& pipeline, Stage& stage) {
  std::vector<std::string> producers;
  for (const Binding& binding : stage.bindings) {
    if (!binding.source.from_request()) producers.push_back(pipeline.stages[binding.source.stage].name);
  }
  for (const YamlValue& link : links.entries()) {
    if (std::ranges::count(producers, link.name()) == 0)
      fail_at(link.where(), "it reads no stage {}; {}", quote(link.name()), suggest(link.name(), producers));
    if (!stage.links.emplace(link.name(), read_link(link)).second)
      fail_at(link.where(), "the link from {} is given twice; remove one", quote(link.name()));
  }
}

void emit_stage(YAML::Emitter& out, const Pipeline& pipeline, const Stage& stage, const StageFiles& files) {
  out << stage.name << YAML::BeginMap;
  out << "lib" << files.lib.string() << "json" << files.json.string() << "params" << files.params.string();
  if (stage.devices.size() == 1) out << "device" << stage.devices.front().name();
  if (stage.devices.size() > 1) {
    out << "device" << YAML::Flow << YAML::BeginSeq;
    for (const Device& device : stage.devices) out << YAML::DoubleQuoted << device.name();
    out << YAML::EndSeq;
  }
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
  out << "inputs" << YAML::BeginMap;
  for (const Binding& binding : stage.bindings) {
    out << YAML::DoubleQuoted << stage.model->signature().inputs[binding.input].name;
    out << YAML::DoubleQuoted << pipeline.name_of(binding.source);
  }
  out << YAML::EndMap << YAML::EndMap;
}

}  // namespace

PipelineFile read_pipeline_file(const fs::path& file, const StageLoader& load_stage) {
  const YamlValue root = YamlValue::load(file);
  check_format(root);  // first, as a newer format may have keys that we do not know
  root.expect_keys({"format", "batch", "link", "inputs", "stages", "outputs", "checksums"});
  const VerifiedFiles verified = verify_checksums(root, file.parent_path());

  PipelineDraft draft{.where = root.where()};
  if (const YamlValue* inputs = root.find("inputs")) {
    draft.inputs.emplace();
    for (const YamlValue& name : inputs->items()) draft.inputs->push_back(name.text());
  }
  for (const YamlValue& stage : root.at("stages").entries()) {
    draft.stages.push_back(read_stage(stage.about("stage " + quote(stage.name())), verified, load_stage));
  }
  draft.outputs = read_bindings(root.at("outputs"));
  Pipeline pipeline = resolve(draft);
  if (const YamlValue* batch = root.find("batch")) {
    pipeline.batch = batch->count(1);
    if (pipeline.batch > kLargestPlannedBatch)
      fail_at(batch->where(), "`batch` must be at most {}", kLargestPlannedBatch);
  }
  if (const YamlValue* link = root.find("link")) pipeline.link = read_link(*link);
  for (Stage& stage : pipeline.stages) {
    const YamlValue& written = *std::ranges::find(root.at("stages").entries(), stage.name, &YamlValue::name);
    if (const YamlValue* links = written.find("links"))
      read_links(links->about("stage " + quote(stage.name)), pipeline, stage);
  }
  return {.pipeline = std::move(pipeline), .is_bundle = verified.has_value()};
}

// Tensor names are always quoted: other YAML readers would take "123" or "y" for a number or a truth value.
std::string format_pipeline_file(const Pipeline& pipeline, const std::vector<StageFiles>& files,
                                 const std::map<std::string, std::string>& checksums) {
  YAML::Emitter out;
  out << YAML::BeginMap << "format" << kPipelineFormat;
  if (pipeline.batch > 1) out << "batch" << pipeline.batch;
  if (pipeline.link != LinkChoice::kAuto) out << "link" << std::string(name_of(pipeline.link));
  out << "inputs" << YAML::Flow << YAML::BeginSeq;
  for (const TensorSpec& input : pipeline.signature.inputs) out << YAML::DoubleQuoted << input.name;
  out << YAML::EndSeq << "stages" << YAML::BeginMap;
  for (std::size_t i = 0; i < pipeline.stages.size(); ++i) {
    emit_stage(out, pipeline, pipeline.stages[i], files[i]);
  }
  out << YAML::EndMap << "outputs" << YAML::BeginMap;
  for (std::size_t i = 0; i < pipeline.outputs.size(); ++i) {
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
