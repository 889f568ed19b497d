#include "partitioner/written_plan.h"

#include <deque>

#include "base/files.h"
#include "base/json_value.h"
#include "base/text.h"
#include "partitioner/assignment.h"
#include "partitioner/baseline.h"

namespace sluice {
namespace {

struct WrittenPlan {
  std::map<std::string, std::deque<std::size_t>> stages_by_name;  // of nodes, which may share a name
  std::vector<std::vector<Device>> devices;                       // by stage
  std::size_t batch = 1;
};

std::vector<Device> read_replicas(const JsonValue& stage) {
  std::vector<Device> devices;
  for (const JsonValue& name : stage.at("devices").items()) {
    try {
      devices.push_back(Device::parse(name.text()));
    } catch (const Error&) {
      fail("{} is no device that Sluice can run on; give one --device for each stage", quote(name.text()));
    }
  }
  if (devices.empty()) fail("a stage has no device");
  return devices;
}

WrittenPlan read_plan(const std::filesystem::path& file, const std::vector<Device>& given) {
  const JsonValue json = JsonValue::parse(decode_text(MappedFile(file).text()));
  if (!json.find("node_names")) fail("it is not a plan; write one with `sluice plan COSTS --json`");
  const std::vector<JsonValue> stages = json.at("stages").items();
  if (!given.empty() && given.size() != stages.size())
    fail(ErrorCode::kUsage, "it has {}; give a --device for each, or none", count_of(stages.size(), "stage"));

  WrittenPlan plan{.batch = std::clamp<std::size_t>(json.at("batch").as_size(), 1, kLargestPlannedBatch)};
  std::map<std::int64_t, std::size_t> stage_of;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    plan.devices.push_back(given.empty() ? read_replicas(stages[stage]) : std::vector{given[stage]});
    const std::vector<JsonValue> nodes = stages[stage].at("nodes").items();
    if (nodes.empty()) fail("stage {} has no nodes", stage);
    for (const JsonValue& id : nodes) {
      if (!stage_of.emplace(id.as_int(), stage).second) fail("node {} is in two stages", id.as_int());
    }
  }
  const JsonValue names = json.at("node_names");
  for (const auto& [id, stage] : stage_of)
    plan.stages_by_name[names.at(std::to_string(id)).text()].push_back(stage);
  return plan;
}

// Throws unless the plan has exactly these nodes.
Assignment assign_nodes(WrittenPlan plan, const std::vector<std::string>& names) {
  const std::string_view advice =
      "measure the costs of this model with `sluice profile --costs`, and plan from those";
  Assignment stage_of;
  for (const std::string& name : names) {
    std::deque<std::size_t>& stages = plan.stages_by_name[name];
    if (stages.empty()) fail("it does not place node {}; {}", quote(name), advice);
    stage_of.push_back(stages.front());
    stages.pop_front();
  }
  for (const auto& [name, stages] : plan.stages_by_name) {
    if (!stages.empty()) fail("the model has no node {}; {}", quote(name), advice);
  }
  return stage_of;
}

void require_order(const CostGraph& graph, const Assignment& stage_of) {
  for (const CostGraph::Value& value : graph.values) {
    for (const std::size_t reader : value.consumers) {
      if (stage_of[reader] < stage_of[value.producer])
        fail("node {} comes before {}, which it reads", quote(graph.nodes[reader].name), quote(value.name));
    }
  }
  std::map<std::int64_t, std::size_t> stage_of_group;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    const auto& group = graph.nodes[node].group;
    if (group && stage_of_group.emplace(*group, stage_of[node]).first->second != stage_of[node])
      fail("it parts node {} from its state; measure the costs with the same --state",
           quote(graph.nodes[node].name));
  }
}

Plan cut_as_planned(const Baseline& baseline, const WrittenPlan& plan, const std::string& reason) {
  // The costs may be of the fused graph, or of the model as written.
  for (bool is_unfused =
           std::ranges::any_of(plan.devices, [](const auto& each) { return each.front().is_gpu(); });
       ; is_unfused = true) {
    const std::unique_ptr<Cutter> cutter =
        baseline.make_cutter(is_unfused ? CutFor::kGpus : CutFor::kOwnEngine);
    const Device device =
        baseline.on_cpus(baseline.pipeline(), baseline.core()).stages.front().devices.front();
    const CostGraph graph = cutter->measure(1, device).graph;
    Assignment stage_of;
    try {
      stage_of = assign_nodes(plan, names_of(graph.nodes));
    } catch (const Error&) {
      if (is_unfused) throw;
      continue;
    }
    require_order(graph, stage_of);
    Pipeline stages = plan.devices.size() > 1 ? cutter->cut(stage_of) : baseline.pipeline();
    Plan checked = baseline.checked({baseline.on_cpus(std::move(stages), baseline.core()), reason}, *cutter);
    for (std::size_t i = 0; i < plan.devices.size(); ++i)
      checked.pipeline.stages.at(i).devices = plan.devices[i];
    checked.pipeline.piece_bytes = 0;
    return checked;
  }
}

}  // namespace

Plan follow_plan(const Source& source, const std::filesystem::path& file, const PartitionOptions& options) {
  const WrittenPlan written = with_context(file.string(), [&] { return read_plan(file, options.devices); });
  Plan plan{source.pipeline, "as planned in " + file.string()};
  if (source.kind == Source::Kind::kModel) {
    const Baseline baseline(source.pipeline, options, {});
    plan = with_context(file.string(), [&] { return cut_as_planned(baseline, written, plan.reason); });
  } else {
    const Assignment stage_of =
        with_context(file.string(), [&] { return assign_nodes(written, names_of(plan.pipeline.stages)); });
    for (std::size_t i = 0; i < stage_of.size(); ++i)
      plan.pipeline.stages[i].devices = written.devices[stage_of[i]];
  }
  plan.pipeline.batch = written.batch;
  plan.pipeline.language = source.pipeline.language;
  return plan;
}

}  // namespace sluice
