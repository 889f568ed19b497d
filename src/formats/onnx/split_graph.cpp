#include "formats/onnx/split_graph.h"

#include <algorithm>
#include <set>

#include "formats/onnx/types.h"

namespace sluice {
namespace {

// Tells which nodes draw random numbers, in their bodies and in the functions that they call too.
class RandomOps {
 public:
  explicit RandomOps(const onnx::ModelProto& model) {
    for (bool grew = true; grew;) {
      grew = false;
      for (const onnx::FunctionProto& function : model.functions()) {
        if (std::ranges::any_of(function.node(), [&](const onnx::NodeProto& node) { return draws(node); })) {
          grew |= functions_.emplace(function.domain(), function.name()).second;
        }
      }
    }
  }

  bool draws(const onnx::NodeProto& outer) const {
    return any_nested(outer, [&](const onnx::NodeProto& node) {
      const std::string& op = node.op_type();
      const bool may_train = op.ends_with("Dropout") && node.input_size() > 2 && !node.input(2).empty();
      return op.starts_with("Random") || op == "Multinomial" || op == "Bernoulli" || op == "Sampling" ||
             may_train || functions_.contains({node.domain(), op});
    });
  }

 private:
  std::set<std::pair<std::string, std::string>> functions_;
};

// Whether the node reads a shape, or makes a short list of such numbers and constants.
bool works_out_sizes(const onnx::NodeProto& node, const NameSet& constants, const NameSet& sizes) {
  static const NameSet ops{"Add",       "Cast", "Concat",  "ConstantOfShape", "Div",  "Equal",   "Gather",
                           "Identity",  "Mul",  "Reshape", "Slice",           "Sqrt", "Squeeze", "Sub",
                           "Unsqueeze", "Where"};
  if (!node.domain().empty()) return false;
  if (node.op_type() == "Shape") return true;
  const auto is_known = [&](const std::string& name) {
    return sizes.contains(name) || constants.contains(name);
  };
  const bool looks_up_weights = node.op_type() == "Gather" && !sizes.contains(node.input(0));
  return ops.contains(node.op_type()) && std::ranges::all_of(reads_of(node), is_known) && !looks_up_weights;
}

}  // namespace

SplitGraph::SplitGraph(OnnxModel model, Shapes shapes)
    : model_(std::move(model)), index_(model_.proto.graph()) {
  NameSet constants = initializer_names(index_.graph());
  for (const TensorSpec& input : signature_of(model_.proto).inputs) constants.erase(input.name);
  const RandomOps random_ops(model_.proto);
  NameSet sizes;
  for (int position = 0; position < index_.graph().node_size(); ++position) {
    const onnx::NodeProto& node = index_.graph().node(position);
    const std::vector<std::string>& reads = index_.reads(position);
    const bool draws = random_ops.draws(node);
    const bool constant = !draws && std::ranges::all_of(reads, [&](const std::string& name) {
      return constants.contains(name);
    });
    if (constant) constants.insert(node.output().begin(), node.output().end());
    random_.push_back(draws ||
                      std::ranges::any_of(reads, [&](const std::string& name) { return is_random(name); }));
    constant_.push_back(constant);
    const bool is_size = shapes == Shapes::kCopied && !constant && works_out_sizes(node, constants, sizes);
    if (is_size) sizes.insert(node.output().begin(), node.output().end());
    copied_.push_back(constant || is_size || node.op_type() == "DequantizeLinear");
  }
}

std::size_t SplitGraph::uncopied_count() const {
  return std::ranges::count(copied_, false);
}

std::vector<std::string> SplitGraph::streamed_reads(int node) const {
  std::vector<std::string> streamed;
  std::set<int> seen;
  for (std::vector<int> pending{node}; !pending.empty();) {
    const int reader = pending.back();
    pending.pop_back();
    for (const std::string& name : index_.reads(reader)) {
      const int producer = index_.producer(name);
      if (producer == GraphIndex::kNoNode || constant_[producer]) continue;
      if (!copied_[producer]) streamed.push_back(name);
      if (copied_[producer] && seen.insert(producer).second) pending.push_back(producer);
    }
  }
  return streamed;
}

bool SplitGraph::is_random(const std::string& tensor) const {
  const int producer = index_.producer(tensor);
  return producer != GraphIndex::kNoNode && random_.at(producer);
}

}  // namespace sluice
