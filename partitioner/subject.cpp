#include "partitioner/subject.h"

#include <algorithm>

#include "runtime/launch.h"

namespace sluice {
namespace {

constexpr std::size_t kLeastPasses = 3;
constexpr std::size_t kMostPasses = 50;
constexpr std::chrono::milliseconds kPassingTime{700};

class ModelSubject final : public Subject {
 public:
  ModelSubject(const Baseline& baseline, Cutter& cutter, std::size_t least_nodes)
      : Subject(baseline, &cutter), measurer_(cutter), least_nodes_(least_nodes) {}

  bool has_fixed_stages() const override { return false; }
  Measurement measure(const Device& device) override { return measurer_.measure(least_nodes_, device); }

  std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                 const Device& device) const override {
    return measurer_.time_nodes(inputs, device);
  }

  Built build(const Placement& placement) const override {
    const std::vector<std::size_t>& seats = placement.seat_of_stage;
    return {seats.size() == 1 ? baseline().pipeline() : measurer_.cut(placement.stage_of),
            {seats.begin(), seats.end()}};
  }

 private:
  Cutter& measurer_;
  std::size_t least_nodes_;
};

class StagesSubject final : public Subject {
 public:
  StagesSubject(Pipeline pipeline, const Baseline& baseline, const Cutter* cutter)
      : Subject(baseline, cutter), pipeline_(std::move(pipeline)) {
    for (std::size_t stage = 0; stage < pipeline_.stages.size(); ++stage) {
      if (pipeline_.stages[stage].devices.empty()) node_of_.emplace(stage, node_of_.size());
    }
  }

  bool has_fixed_stages() const override { return true; }

  // A stage's outputs are taken to be of one size.
  Measurement measure(const Device& device) override {
    const History history = pass_through(baseline().sample().inputs, device);
    CostGraph graph;
    std::map<Port, CostGraph::Value> values;
    for (const auto& [index, node] : node_of_) {
      const Stage& stage = pipeline_.stages[index];
      graph.nodes.push_back({stage.name, "stage", static_cast<double>(stage.model->weight_bytes())});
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
    return {std::move(graph), least_times(history)};
  }

  std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                 const Device& device) const override {
    return least_times(pass_through(inputs, device));
  }

  Built build(const Placement& placement) const override {
    Built built{pipeline_, std::vector<std::optional<std::size_t>>(pipeline_.stages.size())};
    for (const auto& [stage, node] : node_of_) built.seat_of_stage[stage] = placement.seat_of(node);
    return built;
  }

 private:
  // One request at a time, with every stage on this device.
  History pass_through(const std::vector<NamedTensor>& inputs, const Device& device) const {
    Pipeline pipeline = pipeline_;
    for (Stage& stage : pipeline.stages) stage.devices = {device};
    const auto running = launch(pipeline);
    const std::vector<Tensor> arranged = arrange_inputs(pipeline.signature, inputs);
    const Clock::time_point deadline = Clock::now() + kPassingTime;
    for (std::size_t pass = 0; pass < kLeastPasses || (pass < kMostPasses && Clock::now() < deadline); ++pass)
      running->run(arranged);
    return running->history();
  }

  std::vector<double> least_times(const History& history) const {
    std::vector<double> seconds;
    for (const auto& [stage, node] : node_of_) {
      double& least = seconds.emplace_back(kUnlimited);
      for (const Run& run : history.stages[stage].replicas.front().runs)
        least = std::min(least, seconds_of(run.ended - run.began));
    }
    return seconds;
  }

  Pipeline pipeline_;
  std::map<std::size_t, std::size_t> node_of_;  // by stage
};

}  // namespace

std::unique_ptr<Subject> subject_of_model(const Baseline& baseline, Cutter& cutter, std::size_t least_nodes) {
  return std::make_unique<ModelSubject>(baseline, cutter, least_nodes);
}

std::unique_ptr<Subject> subject_of_stages(Pipeline pipeline, const Baseline& baseline,
                                           const Cutter* cutter) {
  return std::make_unique<StagesSubject>(std::move(pipeline), baseline, cutter);
}

}  // namespace sluice
