#include "formats/onnx/split.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/onnx/stage.h"
#include "formats/onnx/types.h"
#include "pipeline/resolve.h"

namespace sluice {
namespace {

// One stage's share of the graph, by name and position.
struct Part {
  std::set<int> nodes;             // its own and the copied ones
  NameSet roots;                   // the graph's inputs and initializers that it uses
  std::set<std::string> received;  // from earlier stages
  std::set<std::string> given;     // to later stages or the client
};

std::string stage_name(std::size_t stage) {
  return fmt::format("stage{}", stage);
}

class Splitter {
 public:
  Splitter(const SplitGraph& graph, const std::vector<std::size_t>& stage_of, std::size_t stage_count)
      : graph_(graph),
        whole_(graph.index().graph()),
        signature_(signature_of(graph.model().proto)),
        stage_of_(stage_of),
        parts_(stage_count),
        empty_(graph.model()) {
    empty_.proto.clear_graph();  // leaves the IR version, opsets, functions and metadata
  }

  Pipeline split(const TypeOracle& types_of) && {
    for (int node = 0; node < whole_.node_size(); ++node) {
      if (graph_.copied(node)) continue;
      parts_[stage_of_[node]].nodes.insert(node);
      provide(stage_of_[node], graph_.index().reads(node));
    }
    PipelineDraft draft{.inputs = names_of(signature_.inputs), .where = {.file = "the cut model"}};
    for (const TensorSpec& output : signature_.outputs) {
      draft.outputs.push_back({output.name, place_output(output.name), draft.where});
    }
    keep_unread_inputs();

    std::vector<std::string> crossing;
    for (const Part& part : parts_) {
      crossing.insert(crossing.end(), part.received.begin(), part.received.end());
    }
    types_ = types_of(crossing);
    for (std::size_t stage = 0; stage < parts_.size(); ++stage) draft.stages.push_back(make_stage(stage));
    return resolve(draft);
  }

 private:
  // Makes these tensors available in a stage.
  void provide(std::size_t stage, std::vector<std::string> pending) {
    Part& part = parts_[stage];
    while (!pending.empty()) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      const int producer = graph_.index().producer(name);
      if (producer == GraphIndex::kNoNode) {
        part.roots.insert(name);
      } else if (graph_.copied(producer)) {
        const std::vector<std::string>& reads = graph_.index().reads(producer);
        if (part.nodes.insert(producer).second) pending.insert(pending.end(), reads.begin(), reads.end());
      } else if (stage_of_[producer] != stage) {
        part.received.insert(name);
        parts_[stage_of_[producer]].given.insert(name);
      }
    }
  }

  // Returns the output's binding. What no stage owns comes from the last.
  std::string place_output(const std::string& name) {
    if (const auto input = index_of(signature_.inputs, name); input && !signature_.inputs[*input].optional) {
      return "input." + name;
    }
    const int producer = graph_.index().producer(name);
    const bool owned = producer != GraphIndex::kNoNode && !graph_.copied(producer);
    const std::size_t stage = owned ? stage_of_[producer] : parts_.size() - 1;
    provide(stage, {name});
    parts_[stage].given.insert(name);
    return stage_name(stage) + "." + name;
  }

  // Clients of the uncut model send unread inputs too, and only a stage can give an input its type.
  void keep_unread_inputs() {
    for (const TensorSpec& input : signature_.inputs) {
      if (std::ranges::none_of(parts_, [&](const Part& part) { return part.roots.contains(input.name); })) {
        parts_.front().roots.insert(input.name);
      }
    }
  }

  onnx::ValueInfoProto declare(const std::string& name) const {
    const auto inferred = types_.find(name);
    if (inferred == types_.end()) {
      return *std::ranges::find(whole_.output(), name, &onnx::ValueInfoProto::name);
    }
    onnx::ValueInfoProto value;
    value.set_name(name);
    *value.mutable_type() = inferred->second;
    return value;
  }

  void fill_graph(const Part& part, onnx::GraphProto& graph) const {
    NameSet internal;
    for (const int node : part.nodes) {
      *graph.add_node() = whole_.node(node);
      internal.insert(whole_.node(node).output().begin(), whole_.node(node).output().end());
    }
    for (const std::string& name : part.received) *graph.add_input() = declare(name);
    for (const std::string& name : part.given) *graph.add_output() = declare(name);
    for (const auto& input : whole_.input()) {
      if (part.roots.contains(input.name())) *graph.add_input() = input;
    }
    for (const auto& tensor : whole_.initializer()) {
      if (part.roots.contains(tensor.name())) *graph.add_initializer() = tensor;
    }
    for (const auto& sparse : whole_.sparse_initializer()) {
      if (part.roots.contains(sparse.values().name())) *graph.add_sparse_initializer() = sparse;
    }
    for (const auto& value : whole_.value_info()) {
      if (internal.contains(value.name()) && !part.given.contains(value.name())) {
        *graph.add_value_info() = value;
      }
    }
  }

  PipelineDraft::Stage make_stage(std::size_t index) const {
    const Location where{.file = "the cut model", .subject = "stage " + quote(stage_name(index))};
    PipelineDraft::Stage stage{.name = stage_name(index), .where = where};
    OnnxModel model = empty_;
    model.proto.mutable_graph()->set_name(stage.name);
    fill_graph(parts_[index], *model.proto.mutable_graph());
    stage.model = std::make_shared<OnnxStage>(std::move(model));
    for (const TensorSpec& input : stage.model->signature().inputs) {
      const int producer = graph_.index().producer(input.name);
      const std::string source = producer == GraphIndex::kNoNode ? "input" : stage_name(stage_of_[producer]);
      stage.bindings.push_back({input.name, source + "." + input.name, where});
    }
    return stage;
  }

  const SplitGraph& graph_;
  const onnx::GraphProto& whole_;
  const Signature signature_;
  const std::vector<std::size_t>& stage_of_;
  std::vector<Part> parts_;
  OnnxModel empty_;
  TypesByName types_;
};

}  // namespace

Pipeline split_model(const SplitGraph& graph, const std::vector<std::size_t>& stage_of,
                     std::size_t stage_count, const TypeOracle& types_of) {
  return Splitter(graph, stage_of, stage_count).split(types_of);
}

}  // namespace sluice
