#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "base/folder.h"
#include "base/json.h"
#include "base/text.h"
#include "formats/tvm/pipeline_folder.h"
#include "formats/tvm/stage_builder.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

const tvm::TvmStage& tvm_model_of(const Stage& stage) {
  const auto* model = dynamic_cast<const tvm::TvmStage*>(
      with_context(stage.where.text(), [&] { return &stage.model->contents(); }));
  if (model == nullptr)
    fail("stage {} is not a TVM model, so TVM cannot run it; export a bundle", quote(stage.name));
  if (model->library()->is_wasm())
    fail("stage {} is WebAssembly, which TVM's pipeline executor cannot run; export a bundle",
         quote(stage.name));
  return *model;
}

// TVM gives each module of a pipeline one device.
DLDevice tvm_device_of(const Stage& stage) {
  std::set<std::size_t> types;
  const tvm::Graph& graph = tvm_model_of(stage).graph();
  for (const tvm::Node& node : graph.nodes) {
    if (node.is_kernel()) types.insert(graph.device_type_of(node));
  }
  if (types.size() > 1) {
    fail(
        "stage {} has both CPU and GPU kernels, which TVM's pipeline executor cannot run; cut it with "
        "`sluice partition`",
        quote(stage.name));
  }
  const std::size_t type = types.empty() ? std::size_t{kDLCPU} : *types.begin();
  return {static_cast<DLDeviceType>(type),
          type == kDLCPU || stage.devices.empty() ? 0 : stage.devices.front().index()};
}

std::string dev_of(const Stage& stage) {
  const DLDevice device = tvm_device_of(stage);
  return fmt::format("{},{}", static_cast<int>(device.device_type), device.device_id);
}

StageFiles file_names_of(std::size_t stage) {
  return {fmt::format("lib{}.so", stage), fmt::format("json{}", stage), fmt::format("params{}", stage)};
}

bool is_tvm_pipeline_file(const fs::path& file) {
  const std::string name = file;
  if (name == "config" || name == "load_config" || name == "pipeline_config") return true;
  const std::size_t digits = std::min(name.find_first_of("0123456789"), name.size());
  const auto stage = parse_number<std::size_t>(split(std::string_view(name).substr(digits), '.').front());
  const StageFiles files = file_names_of(stage.value_or(0));
  return file == files.lib || file == files.json || file == files.params;
}

// TVM has no replicas: a stage gets a thread on each of their CPUs.
std::string affinity_of(const Stage& stage) {
  if (std::ranges::count(stage.devices, Device()) > 0) return "";
  return fmt::format("{}", fmt::join(cpus_of(stage.devices), ","));
}

// The pipeline, rewired so that TVM's executor runs it correctly:
// - It loses a global input to any stage but the first, so the first takes them all and passes them on.
// - It keeps one binding from an output to a stage, so a stage takes each tensor through one input.
// - An output has one global index at most, so a repeated one is repeated in the graph.
// - A later stage with no input runs without end, so it gets one that it ignores.
class Rewiring {
 public:
  explicit Rewiring(const Pipeline& pipeline) : pipeline_(pipeline) {
    for (const Stage& stage : pipeline.stages) add_stage(stage);
    for (std::size_t i = 0; i < pipeline.outputs.size(); ++i) add_global_output(i);
  }

  std::shared_ptr<const tvm::TvmStage> model(std::size_t stage) const {
    return modules_[stage].builder.build(tvm_device_of(pipeline_.stages[stage]).device_type);
  }

  Json config() const {
    Json json{{"param_connection", Json::array()}, {"input_connection", input_connection_}};
    for (std::size_t index = 0; index < modules_.size(); ++index) {
      const Stage& stage = pipeline_.stages[index];
      for (const std::string& group : groups_of(stage)) {
        json["param_connection"].push_back({{"global_param_name", group}, {"mod_idx", index}});
      }
      Json outputs = Json::array();
      for (const Json& readers : modules_[index].readers) {
        outputs.push_back({{"output_idx", outputs.size()}, {"dependencies", readers}});
      }
      json["module_connection"].push_back({{"mod_idx", index},
                                           {"cpu_affinity", affinity_of(stage)},
                                           {"dev", dev_of(stage)},
                                           {"output", outputs}});
    }
    return json;
  }

 private:
  struct Module {
    tvm::StageBuilder builder;
    std::vector<Json> readers;  // by output

    std::size_t add_output(std::size_t entry) {
      readers.push_back(Json::array());
      return builder.add_output(entry);
    }
  };

  // A stage without groups gets one of its own name, so that TVM can set its params.
  std::vector<std::string> groups_of(const Stage& stage) const {
    const auto claims_name = [&](const Stage& other) {
      return std::ranges::count(other.param_groups, stage.name) > 0;
    };
    if (!stage.param_groups.empty() || std::ranges::any_of(pipeline_.stages, claims_name))
      return stage.param_groups;
    return {stage.name};
  }

  void add_stage(const Stage& stage) {
    const tvm::TvmStage& old = tvm_model_of(stage);
    Module& module = modules_.emplace_back(tvm::StageBuilder(old));
    std::map<Port, std::size_t> entry_for;
    if (modules_.size() == 1) entry_for = add_global_inputs();
    for (const auto& [input, source] : stage.bindings) {
      if (!entry_for.contains(source))
        entry_for[source] = receive(old.signature().inputs[input].name, source);
      module.builder.replace(old.input_entries()[input], entry_for[source]);
    }
    if (modules_.size() > 1 && stage.bindings.empty()) receive("trigger", {0, 0});
    for (const tvm::Node& node : old.graph().nodes) {
      if (!node.is_argument()) module.builder.add_call(node);
    }
    for (const std::size_t head : old.graph().heads) module.add_output(module.builder.entry_of(head));
  }

  // A pipeline's input, as the first stage that reads it describes it.
  const tvm::Entry& entry_of_input(std::size_t index) const {
    for (const Stage& stage : pipeline_.stages) {
      for (const auto& [input, source] : stage.bindings) {
        const tvm::TvmStage& model = tvm_model_of(stage);
        if (source == Port{.index = index}) return model.graph().entries[model.input_entries()[input]];
      }
    }
    fail(ErrorCode::kInternal, "no stage reads input {}", index);
  }

  std::map<Port, std::size_t> add_global_inputs() {
    tvm::StageBuilder& first = modules_.front().builder;
    for (std::size_t i = 0; i < pipeline_.signature.inputs.size(); ++i) {
      const std::string& name = pipeline_.signature.inputs[i].name;
      const std::size_t entry = global_entries_[{.index = i}] = first.add_input(name, entry_of_input(i));
      input_connection_.push_back(
          {{"global_interface_name", name}, {"mod_idx", 0}, {"module_interface_name", first.name_of(entry)}});
    }
    return global_entries_;
  }

  // The stage output that carries the tensor.
  Port provider_of(Port source) {
    if (const auto& dims = pipeline_.spec_of(source).dims;
        dims && std::ranges::count(*dims, 0, &Dim::size) > 0) {
      fail("{} is empty, and TVM's executor crashes on passing such a tensor; export a bundle",
           quote(pipeline_.name_of(source)));
    }
    if (!source.from_request()) return source;
    if (!passed_on_.contains(source))
      passed_on_[source] = {0, modules_.front().add_output(global_entries_.at(source))};
    return passed_on_[source];
  }

  // Makes the source an input of the latest stage, and returns that entry.
  std::size_t receive(const std::string& name, Port source) {
    const Port provider = provider_of(source);
    Module& producer = modules_[provider.stage];
    const tvm::Graph& graph = producer.builder.graph();
    tvm::StageBuilder& builder = modules_.back().builder;
    const std::size_t entry = builder.add_input(name, graph.entries[graph.heads[provider.index]]);
    producer.readers[provider.index].push_back(
        {{"mod_idx", modules_.size() - 1}, {"input_name", builder.name_of(entry)}});
    return entry;
  }

  void add_global_output(std::size_t index) {
    Port provider = provider_of(pipeline_.outputs[index]);
    Module& producer = modules_[provider.stage];
    if (!given_out_.insert(provider).second)
      provider.index = producer.add_output(producer.builder.graph().heads[provider.index]);
    producer.readers[provider.index].push_back({{"global_output_index", index}});
  }

  const Pipeline& pipeline_;
  std::deque<Module> modules_;
  Json input_connection_ = Json::array();
  std::map<Port, std::size_t> global_entries_;  // in the first stage
  std::map<Port, Port> passed_on_;
  std::set<Port> given_out_;
};

}  // namespace

void require_tvm_destination(const Pipeline& pipeline, const fs::path& folder) {
  for (const Stage& stage : pipeline.stages) tvm_model_of(stage);
  const bool is_export = fs::exists(folder / "load_config");
  require_replaceable(folder, "TVM pipeline",
                      [&](const fs::path& file) { return is_export && is_tvm_pipeline_file(file); });
}

void write_tvm_pipeline(const Pipeline& pipeline, const fs::path& folder) {
  require_tvm_destination(pipeline, folder);
  const Rewiring rewired(pipeline);
  const fs::path home =
      fs::weakly_canonical(fs::absolute(folder));  // TVM resolves paths in its working folder
  write_whole_folder(folder, [&](const fs::path& staged) {
    Json modules = Json::array();
    for (std::size_t i = 0; i < pipeline.stages.size(); ++i) {
      const StageFiles names = file_names_of(i);
      rewired.model(i)->write({staged / names.lib, staged / names.json, staged / names.params});
      modules.push_back({{"mod_idx", i},
                         {"lib_name", home / names.lib},
                         {"json_name", home / names.json},
                         {"params_name", home / names.params},
                         {"dev", dev_of(pipeline.stages[i])}});
    }
    const Json config{{"load_config", home / "load_config"}, {"pipeline_config", home / "pipeline_config"}};
    write_file(staged / "load_config", dump(modules, 2) + "\n");
    write_file(staged / "pipeline_config", dump(rewired.config(), 2) + "\n");
    write_file(staged / "config", dump(config, 2) + "\n");
  });
}

}  // namespace sluice
