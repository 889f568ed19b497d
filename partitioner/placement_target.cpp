#include "partitioner/placement_target.h"

#include <algorithm>

#include "engines/registry.h"
#include "partitioner/gpu_times.h"

namespace sluice {
namespace {

class ModelTarget final : public PlacementTarget {
 public:
  ModelTarget(const Baseline& baseline, Cutter& cutter, std::size_t least_nodes)
      : PlacementTarget(baseline, &cutter), measurer_(cutter), least_nodes_(least_nodes) {}

  const Pipeline& given() const override { return baseline().pipeline(); }
  bool has_fixed_stages() const override { return false; }

  Measurement measure(const Device& device) override {
    first_ = measurer_.measure(least_nodes_, times_in_pieces(device) ? baseline().core() : device);
    return times_in_pieces(device) ? Measurement{first_.graph, time_nodes(baseline().sample().inputs, device)}
                                   : first_;
  }

  std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                 const Device& device) const override {
    return times_in_pieces(device) ? time_nodes_in_pieces(baseline(), measurer_, first_, inputs, device)
                                   : measurer_.time_nodes(inputs, device);
  }

  Built build(const Placement& placement) const override {
    const std::vector<std::size_t>& groups = placement.group_of_stage;
    return {groups.size() == 1 ? baseline().pipeline() : measurer_.cut(placement.stage_of),
            {groups.begin(), groups.end()}};
  }

 private:
  bool times_in_pieces(const Device& device) const {
    return device.is_gpu() && !needs_gpu(*baseline().pipeline().stages.front().model);
  }

  Cutter& measurer_;
  std::size_t least_nodes_;
  Measurement first_;
};

class StagesTarget final : public PlacementTarget {
 public:
  StagesTarget(Pipeline pipeline, const Baseline& baseline, const Cutter* cutter)
      : PlacementTarget(baseline, cutter), pipeline_(std::move(pipeline)) {
    for (std::size_t stage = 0; stage < pipeline_.stages.size(); ++stage) {
      if (pipeline_.stages[stage].devices.empty()) node_of_.emplace(stage, node_of_.size());
    }
  }

  const Pipeline& given() const override { return pipeline_; }
  bool has_fixed_stages() const override { return true; }

  // A stage's outputs are taken to be of one size.
  Measurement measure(const Device& device) override {
    const std::vector<NamedTensor>& inputs = baseline().sample().inputs;
    const History history = pass_through(inputs, device.is_cpu() ? device : baseline().core());
    CostGraph graph;
    std::map<Port, CostGraph::Value> values;
    for (const auto& [index, node] : node_of_) {
      const Stage& stage = pipeline_.stages[index];
      graph.nodes.push_back({stage.name, "stage", static_cast<double>(stage.model->weight_bytes())});
      for (const auto& [input, output] : baseline().pipeline().states) {
        if (pipeline_.outputs[output].stage == index)
          graph.nodes.back().weight_bytes +=
              baseline().state_bytes().at(pipeline_.signature.inputs[input].name);
      }
      for (const auto& [input, source] : stage.bindings) {
        if (!node_of_.contains(source.stage)) continue;
        CostGraph::Value& value = values[source];
        value.name = pipeline_.name_of(source);
        value.producer = node_of_.at(source.stage);
        value.bytes =
            static_cast<double>(history.stages[source.stage].replicas.front().runs.back().bytes_out) /
            static_cast<double>(pipeline_.stages[source.stage].model->signature().outputs.size());
        value.consumers.push_back(node);
      }
    }
    for (auto& [port, value] : values) graph.values.push_back(std::move(value));
    return {std::move(graph), device.is_cpu() ? times_on_cpus(history) : time_nodes(inputs, device)};
  }

  std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                 const Device& device) const override {
    if (device.is_cpu()) return times_on_cpus(pass_through(inputs, device));
    std::vector<std::size_t> stages;
    for (const auto& [stage, node] : node_of_) stages.push_back(stage);
    return time_stages_on_gpu(baseline(), pipeline_, stages, inputs, device);
  }

  Built build(const Placement& placement) const override {
    Built built{pipeline_, std::vector<std::optional<std::size_t>>(pipeline_.stages.size())};
    for (const auto& [stage, node] : node_of_) built.group_of_stage[stage] = placement.group_of(node);
    return built;
  }

 private:
  History pass_through(const std::vector<NamedTensor>& inputs, const Device& cpus) const {
    return pass_one_by_one(baseline().on_cpus(pipeline_, cpus), arrange_inputs(pipeline_.signature, inputs));
  }

  std::vector<double> times_on_cpus(const History& history) const {
    std::vector<double> seconds;
    for (const auto& [stage, node] : node_of_)
      seconds.push_back(needs_gpu(*pipeline_.stages[stage].model) ? kUnlimited
                                                                  : least_seconds(history.stages[stage]));
    return seconds;
  }

  Pipeline pipeline_;
  std::map<std::size_t, std::size_t> node_of_;  // by stage
};

}  // namespace

bool PlacementTarget::has_work_for_cpus() const {
  return std::ranges::any_of(
      given().stages, [](const Stage& stage) { return stage.devices.empty() && !needs_gpu(*stage.model); });
}

std::unique_ptr<PlacementTarget> target_of_model(const Baseline& baseline, Cutter& cutter,
                                                 std::size_t least_nodes) {
  return std::make_unique<ModelTarget>(baseline, cutter, least_nodes);
}

std::unique_ptr<PlacementTarget> target_of_stages(Pipeline pipeline, const Baseline& baseline,
                                                  const Cutter* cutter) {
  return std::make_unique<StagesTarget>(std::move(pipeline), baseline, cutter);
}

}  // namespace sluice
