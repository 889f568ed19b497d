#include <dlpack/dlpack.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/json_value.h"
#include "base/text.h"
#include "formats/tvm/pipeline_folder.h"
#include "pipeline/resolve.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

std::vector<JsonValue> items_at(const JsonValue& object, const std::string& key) {
  const auto list = object.find(key);
  return list ? list->items() : std::vector<JsonValue>();
}

// "TYPE,ID". A CPU's id says nothing: its cores are the stage's affinity.
std::vector<Device> read_device(const JsonValue& value) {
  if (trim(value.text()).empty()) return {};
  const std::vector<std::string_view> parts = split(value.text(), ',');
  const int type = parse_number<int>(trim(parts.front())).value_or(0);
  if (type == kDLCPU) return {};
  if (type != kDLCUDA && type != kDLOpenCL) {
    value.refuse("is {}; write 1,0 for the CPU, 2,N for CUDA or 4,N for OpenCL", quote(value.text()));
  }
  return {Device::parse(
      fmt::format("{}:{}", type == kDLCUDA ? "cuda" : "opencl", parts.size() > 1 ? trim(parts[1]) : "0"))};
}

class TvmPipelineReader {
 public:
  TvmPipelineReader(const fs::path& config, const StageReaders& readers)
      : readers_(readers), folder_(config.parent_path()) {
    read_json_file(config, [&](const JsonValue& root) {
      load_config_ = locate(root.at("load_config"));
      draft_.where.file = locate(root.at("pipeline_config"));
    });
  }

  Pipeline read() && {
    read_json_file(load_config_, [&](const JsonValue& root) {
      for (const JsonValue& module : root.items()) add_stage(module);
    });
    read_json_file(draft_.where.file, [&](const JsonValue& root) { read_connections(root); });
    for (std::size_t i = 0; i < files_.size(); ++i) {
      draft_.stages[i].model =
          with_context("stage " + quote(draft_.stages[i].name), [&] { return readers_.load(files_[i]); });
    }
    bind_the_rest_to_inputs();
    draft_.inputs = std::move(inputs_);
    return resolve(draft_);
  }

 private:
  void read_json_file(const fs::path& file, const std::function<void(const JsonValue&)>& read) const {
    const MappedFile mapped(readers_.snapshot->take(file).path);
    with_context(file.string(), [&] { read(JsonValue::parse(mapped.text())); });
  }

  // Paths are as they were typed at export. The file beside `config` comes first, so that a copied folder
  // never reads the original's.
  fs::path locate(const JsonValue& value) const {
    const std::string& written = value.text();
    fs::path beside = folder_ / written.substr(written.find_last_of("/\\") + 1);
    std::error_code unreadable;
    for (fs::path path : {beside, folder_ / written, fs::path(written)}) {
      if (fs::is_regular_file(path, unreadable)) return path;
    }
    value.refuse("names {}, but neither that file nor {} exists", quote(written), beside.string());
  }

  void add_stage(const JsonValue& module) {
    const std::size_t number = module.at("mod_idx").as_size();
    if (!position_of_.emplace(number, files_.size()).second) module.refuse("repeats the mod_idx {}", number);
    files_.push_back(
        {locate(module.at("lib_name")), locate(module.at("json_name")), locate(module.at("params_name"))});
    const std::string name = fmt::format("stage{}", number);
    const auto device = module.find("dev");
    draft_.stages.push_back({.name = name,
                             .devices = device ? read_device(*device) : std::vector<Device>(),
                             .where = {.file = draft_.where.file, .subject = "stage " + quote(name)}});
  }

  PipelineDraft::Stage& stage_at(const JsonValue& object) {
    const JsonValue number = object.at("mod_idx");
    const auto found = position_of_.find(number.as_size());
    if (found == position_of_.end())
      number.refuse("is {}, which load_config does not list", number.as_size());
    return draft_.stages[found->second];
  }

  static void bind(PipelineDraft::Stage& stage, const std::string& input, std::string source) {
    stage.bindings.push_back({input, std::move(source), stage.where});
  }

  void bind_to_input(PipelineDraft::Stage& stage, const std::string& input, const std::string& name) {
    if (!has_input(name)) inputs_.push_back(name);
    bind(stage, input, "input." + name);
  }

  bool has_input(const std::string& name) const { return std::ranges::count(inputs_, name) > 0; }

  // TVM v0.8 wrote the modules alone. Later versions added the other keys, one at a time.
  void read_connections(const JsonValue& root) {
    std::map<std::size_t, std::string> outputs;
    for (const JsonValue& module : (root.is_list() ? root : root.at("module_connection")).items()) {
      read_module(module, outputs);
    }
    for (const auto& [index, source] : outputs) {
      if (index != draft_.outputs.size()) fail("no stage gives the global output {}", draft_.outputs.size());
      draft_.outputs.push_back({output_name(index), source, draft_.where});
    }
    if (outputs.empty()) fail("no stage gives a global output; connect one");
    if (root.is_list()) return;
    for (const JsonValue& input : items_at(root, "input_connection")) {
      bind_to_input(stage_at(input), input.at("module_interface_name").text(),
                    input.at("global_interface_name").text());
    }
    for (const JsonValue& group : items_at(root, "param_connection")) {
      stage_at(group).param_groups.push_back(group.at("global_param_name").text());
    }
  }

  void read_module(const JsonValue& module, std::map<std::size_t, std::string>& outputs) {
    PipelineDraft::Stage& stage = stage_at(module);
    if (const auto cpus = module.find("cpu_affinity");
        cpus && !trim(cpus->text()).empty() && stage.devices.empty()) {
      stage.devices = {with_context("cpu_affinity of " + stage.name,
                                    [&] { return Device::parse("cpu:" + cpus->text()); })};
    }
    for (const JsonValue& output : items_at(module, "output")) {
      const std::string source = fmt::format("{}.{}", stage.name, output.at("output_idx").as_size());
      for (const JsonValue& reader : items_at(output, "dependencies")) {
        const auto global = reader.find("global_output_index");
        if (!global) {
          bind(stage_at(reader), reader.at("input_name").text(), source);
        } else if (!outputs.emplace(global->as_size(), source).second) {
          global->refuse("repeats the global output {}", global->as_size());
        }
      }
    }
  }

  // Inputs that nothing feeds were set from outside. Stages that use one name get an input each.
  void bind_the_rest_to_inputs() {
    std::vector<std::pair<PipelineDraft::Stage*, std::string>> unbound;
    std::map<std::string, int> uses;
    for (PipelineDraft::Stage& stage : draft_.stages) {
      for (const TensorSpec& input : stage.model->signature().inputs) {
        if (!index_of(stage.bindings, input.name)) ++uses[unbound.emplace_back(&stage, input.name).second];
      }
    }
    for (const auto& [stage, input] : unbound) {
      std::string name = uses[input] > 1 ? stage->name + "_" + input : input;
      while (has_input(name)) name.insert(0, stage->name + "_");
      bind_to_input(*stage, input, name);
    }
  }

  const StageReaders& readers_;
  fs::path folder_;
  fs::path load_config_;
  std::map<std::size_t, std::size_t> position_of_;  // by mod_idx
  std::vector<StageFiles> files_;
  std::vector<std::string> inputs_;
  PipelineDraft draft_;
};

}  // namespace

std::optional<fs::path> find_tvm_pipeline(const fs::path& path) {
  if (!fs::is_directory(path)) return path.filename() == "config" ? std::optional(path) : std::nullopt;
  if (fs::exists(path / "load_config") || fs::exists(path / "pipeline_config")) return path / "config";
  return std::nullopt;
}

Pipeline read_tvm_pipeline(const fs::path& config, const StageReaders& readers) {
  return TvmPipelineReader(config, readers).read();
}

}  // namespace sluice
