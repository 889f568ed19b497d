#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "engines/onnxruntime/infer_types.h"
#include "engines/onnxruntime/kernel_times.h"
#include "engines/onnxruntime/parts.h"
#include "engines/onnxruntime/pieces.h"
#include "engines/onnxruntime/session.h"
#include "formats/onnx/split.h"
#include "pipeline/language.h"

namespace sluice {
namespace {

// The model after the engine's portable fusions, so that no cut can prevent one. Null if the engine cannot
// save the model, or cannot load what it saved.
std::unique_ptr<SplitGraph> fuse(const OnnxModel& model) {
  try {
    OnnxModel fused = optimize_portably(model);
    *fused.proto.mutable_graph()->mutable_output() = model.proto.graph().output();
    remove_dead_nodes(*fused.proto.mutable_graph());
    infer_types(fused, {fused.proto.graph().output(0).name()});
    return std::make_unique<SplitGraph>(std::move(fused));
  } catch (const Error& error) {
    log::warning("cutting the model as it is written, which may cost fusions: {}", error.what());
    return nullptr;
  }
}

bool computes(const SplitGraph& graph, const std::string& tensor) {
  return graph.index().producer(tensor) != GraphIndex::kNoNode;
}

// The engine computes most FP16 nodes in FP32, and renames the tensors between them.
std::optional<std::string> name_after_fusing(const SplitGraph& fused, const std::string& tensor) {
  for (const std::string& name : {"InsertedPrecisionFreeCast_" + tensor, tensor}) {
    if (computes(fused, name)) return name;
  }
  return std::nullopt;
}

void warn_of_half_precision(const Pipeline& pipeline) {
  for (const Stage& stage : pipeline.stages) {
    for (const Binding& binding : stage.bindings) {
      const TensorSpec& spec = pipeline.spec_of(binding.source);
      if (binding.source.from_request() || spec.type != DataType::kFloat16) continue;
      log::warning("{} crosses a cut as FP16, where the uncut model may keep FP32; large values can overflow",
                   quote(spec.name));
    }
  }
}

[[noreturn]] void refuse_cut(const SplitGraph& graph, const std::string& tensor) {
  std::vector<std::string> known;
  for (const onnx::NodeProto& node : graph.index().graph().node()) {
    if (any_nested(node, [&](const auto& inner) { return std::ranges::count(inner.output(), tensor) > 0; })) {
      fail(
          "cannot cut after {}: it lies inside the {} node that writes {}, which stays whole; cut after that",
          quote(tensor), printable(node.op_type()), quote(node.output(0)));
    }
    known.insert(known.end(), node.output().begin(), node.output().end());
  }
  refuse_unknown_cut(tensor, known);
}

// For each state, the nodes that read it or write it, but for those that are copied.
std::vector<std::vector<int>> nodes_of_states(const SplitGraph& graph, const StateNames& state) {
  const GraphIndex& index = graph.index();
  std::vector<std::vector<int>> sets;
  for (const auto& [input, output] : state) {
    std::vector<int>& nodes = sets.emplace_back(index.consumers(input));
    // A decoder's cache never leaves its stage, so the attention that reads the new one stays there too.
    if (present_of(input) == output) std::ranges::copy(index.consumers(output), std::back_inserter(nodes));
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (!graph.copied(nodes[i])) continue;
      for (const std::string& copy : index.graph().node(nodes[i]).output())
        std::ranges::copy(index.consumers(copy), std::back_inserter(nodes));
    }
    if (computes(graph, output)) nodes.push_back(index.producer(output));
    std::erase_if(nodes, [&](int node) { return graph.copied(node); });
  }
  return sets;
}

// A stage that has one of a state's nodes needs the others too. Gives an output of each that it lacks.
std::vector<std::string> rest_of_states(const GraphIndex& index, const std::vector<std::vector<int>>& sets,
                                        const Assignment& stage_of, std::size_t stage) {
  std::vector<std::string> tensors;
  for (const std::vector<int>& nodes : sets) {
    if (std::ranges::none_of(nodes, [&](int node) { return stage_of[node] == stage; })) continue;
    for (const int node : nodes) {
      const auto& outputs = index.graph().node(node).output();  // some may be unnamed
      if (stage_of[node] > stage) tensors.push_back(*std::ranges::max_element(outputs));
    }
  }
  return tensors;
}

Assignment assign_by_ancestry(const SplitGraph& graph, std::vector<std::string> tensors,
                              const StateNames& state) {
  const GraphIndex& index = graph.index();
  std::ranges::stable_sort(tensors, {}, [&](const std::string& tensor) { return index.producer(tensor); });
  const std::size_t last = tensors.size();
  std::vector<std::size_t> stage_of(index.graph().node_size(), last);
  const std::vector<std::vector<int>> sets = nodes_of_states(graph, state);
  std::size_t left = graph.uncopied_count();
  for (std::size_t stage = 0; stage < last; ++stage) {
    const std::size_t before = left;
    for (std::vector wanted{tensors[stage]}; !wanted.empty();
         wanted = rest_of_states(index, sets, stage_of, stage)) {
      for (const int node : index.ancestors(wanted)) {
        if (graph.copied(node) || stage_of[node] != last) continue;
        stage_of[node] = stage;
        --left;
      }
    }
    require_nodes_on_both_sides(tensors[stage], before - left, left);
  }
  return stage_of;
}

// Exporters name either the nodes or the weights after their modules.
std::string layer_of(const onnx::NodeProto& node, const GraphIndex& index) {
  std::string layer = layer_in(std::string(node.name()));
  for (const std::string& input : node.input()) {
    if (layer.empty() && index.producer(input) == GraphIndex::kNoNode) layer = layer_in(input);
  }
  return layer.empty() ? layer_in(node.output(0)) : layer;
}

class OnnxCutter final : public Cutter {
 public:
  OnnxCutter(const OnnxModel& model, std::vector<NamedTensor> sample, CutFor use)
      : written_(model,
                 use == CutFor::kOtherEngines ? SplitGraph::Shapes::kCopied : SplitGraph::Shapes::kCross),
        sample_(std::move(sample)),
        as_written_(use != CutFor::kOwnEngine) {}

  Measurement measure(std::size_t least_nodes, const Device& device) override {
    fused_ = piece_bytes() > 0 ? nullptr : fuse(written_.model());
    const bool can_optimize = fused_ != nullptr;
    if (fused_ && (as_written_ || fused_->uncopied_count() < least_nodes)) fused_.reset();
    const SplitGraph& graph = measured_graph();
    timer_ = piece_bytes() > 0
                 ? std::make_unique<NodeTimer>(
                       graph.index(), divide_by_weights(graph.model(), piece_bytes(), types_in(graph)))
                 : std::make_unique<NodeTimer>(graph.model(), can_optimize);
    const NodeTimes times = timer_->run(sample_, device);

    live_nodes_ = graph.index().live_nodes(timer_->fused_tensors());
    order_.clear();
    std::ranges::copy_if(live_nodes_, std::back_inserter(order_),
                         [&](int node) { return !graph.copied(node); });
    CostGraph costs{.values = list_values(times.output_bytes)};
    const std::vector<double> weight_bytes = by_own_node(weight_bytes_by_node(graph.index()));
    for (const int node : order_) {
      const onnx::NodeProto& proto = graph.index().graph().node(node);
      costs.nodes.push_back({proto.output(0),
                             proto.op_type(),
                             weight_bytes[costs.nodes.size()],
                             {},
                             layer_of(proto, graph.index())});
    }
    std::vector<std::vector<std::size_t>> together;
    for (const std::vector<int>& nodes : nodes_of_states(graph, state())) {
      std::vector<std::size_t>& positions = together.emplace_back();
      for (const int node : nodes) positions.push_back(std::ranges::find(order_, node) - order_.begin());
    }
    add_state(costs, together);
    return {std::move(costs), by_own_node(times.seconds)};
  }

  std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                 const Device& device) const override {
    return by_own_node(timer_->run(inputs, device).seconds);
  }

  Pipeline cut(const Assignment& assignment) const override {
    std::vector<std::size_t> stage_of(measured_graph().index().graph().node_size());
    for (std::size_t i = 0; i < order_.size(); ++i) stage_of[order_[i]] = assignment.at(i);
    return split(measured_graph(), stage_of, std::ranges::max(assignment) + 1);
  }

  Pipeline cut_after(const std::vector<std::string>& tensors) const override {
    const std::unique_ptr<SplitGraph> fused =
        as_written_ || piece_bytes() > 0 ? nullptr : fuse(written_.model());
    std::vector<std::string> kept;
    for (const std::string& tensor : tensors) {
      if (const auto name = fused ? name_after_fusing(*fused, tensor) : std::nullopt) {
        kept.push_back(*name);
      } else if (fused && computes(written_, tensor)) {
        log::warning("the engine would fuse {} away, so a cut there costs speed", quote(tensor));
      }
    }
    if (kept.size() == tensors.size()) {
      return split(*fused, assign_by_ancestry(*fused, kept, state()), kept.size() + 1);
    }
    const auto lost = std::ranges::find_if_not(
        tensors, [&](const std::string& tensor) { return computes(written_, tensor); });
    if (lost != tensors.end()) refuse_cut(written_, *lost);
    return split(written_, assign_by_ancestry(written_, tensors, state()), tensors.size() + 1);
  }

  std::set<std::string> random_outputs() const override {
    std::set<std::string> names;
    for (const onnx::ValueInfoProto& output : written_.index().graph().output()) {
      if (written_.is_random(output.name())) names.insert(output.name());
    }
    return names;
  }

  std::set<std::string> discontinuous_outputs() const override { return written_.discontinuous_outputs(); }

 private:
  // A copied node comes just before its first reader, who pays for it.
  std::vector<double> by_own_node(const std::vector<double>& amounts) const {
    std::vector<double> sums;
    double sum = 0;
    for (const int node : live_nodes_) {
      sum += amounts[node];
      if (!measured_graph().copied(node)) sums.push_back(std::exchange(sum, 0));
    }
    return sums;
  }

  std::vector<CostGraph::Value> list_values(const std::vector<std::uint64_t>& output_bytes) const {
    const GraphIndex& index = measured_graph().index();
    std::vector<CostGraph::Value> values;
    std::map<std::string, std::size_t> value_of;
    std::vector<std::size_t> position_of(output_bytes.size());
    for (std::size_t position = 0; position < order_.size(); ++position) {
      position_of[order_[position]] = position;
      for (const std::string& tensor : measured_graph().streamed_reads(order_[position])) {
        const auto [known, is_new] = value_of.emplace(tensor, values.size());
        const int producer = index.producer(tensor);
        if (is_new) {
          values.push_back({.name = tensor,
                            .producer = position_of[producer],
                            .bytes = static_cast<double>(output_bytes[producer]) /
                                     index.graph().node(producer).output_size(),
                            .fused = timer_->fused_tensors().contains(tensor)});
        }
        values[known->second].consumers.push_back(position);
      }
    }
    return values;
  }

  TypeOracle types_in(const SplitGraph& graph) const {
    return [this, &graph](const std::vector<std::string>& tensors) {
      return infer_types(graph.model(), tensors, &sample_, piece_bytes());
    };
  }

  Pipeline split(const SplitGraph& graph, const Assignment& stage_of, std::size_t stage_count) const {
    Pipeline pipeline = split_model(graph, stage_of, stage_count, types_in(graph));
    if (&graph == &written_ && !as_written_) warn_of_half_precision(pipeline);
    return pipeline;
  }

  const SplitGraph& measured_graph() const { return fused_ ? *fused_ : written_; }

  SplitGraph written_;
  std::vector<NamedTensor> sample_;
  bool as_written_;  // the CPU's fusions would slow a GPU, and other engines lack them
  std::unique_ptr<SplitGraph> fused_;
  std::unique_ptr<NodeTimer> timer_;
  std::vector<int> live_nodes_;
  std::vector<int> order_;  // the measured graph's node for each node of the cost graph
};

}  // namespace

std::unique_ptr<Cutter> make_onnx_cutter(const OnnxModel& model, const std::vector<NamedTensor>& sample,
                                         CutFor use) {
  return std::make_unique<OnnxCutter>(model, sample, use);
}

}  // namespace sluice
