#include "formats/tvm/stage_builder.h"

namespace sluice::tvm {

std::size_t StageBuilder::add_input(std::string name, const Entry& like) {
  while (old_.weight_of({.name = name}) != nullptr || !input_names_.insert(name).second) name += '_';
  return graph_.add({.name = std::move(name)}, {like}).outputs[0];
}

std::size_t StageBuilder::entry_of(std::size_t old_entry) {
  const Entry& entry = old_.graph().entries[old_entry];
  const Node& node = old_.graph().nodes[entry.node];
  if (const Tensor* weight = old_.weight_of(node); weight != nullptr && !has(old_entry)) {
    weights_[node.name] = *weight;
    replace(old_entry, graph_.add(node, {entry}).outputs[0]);
  }
  return entry_of_.at(old_entry);
}

void StageBuilder::add_call(const Node& old_node) {
  Node node = old_node;
  for (std::size_t& input : node.inputs) input = entry_of(input);
  std::vector<Entry> outputs;
  for (const std::size_t output : old_node.outputs) outputs.push_back(old_.graph().entries[output]);
  const Node& added = graph_.add(std::move(node), std::move(outputs));
  for (std::size_t i = 0; i < added.outputs.size(); ++i) replace(old_node.outputs[i], added.outputs[i]);
}

std::size_t StageBuilder::add_output(std::size_t entry) {
  graph_.heads.push_back(entry);
  return graph_.heads.size() - 1;
}

std::shared_ptr<const TvmStage> StageBuilder::build(std::optional<std::size_t> device_type) const {
  Graph graph = graph_;
  for (Entry& entry : graph.entries) entry.device_type = device_type.value_or(entry.device_type);
  return std::make_shared<TvmStage>(old_.library(), std::move(graph), weights_);
}

}  // namespace sluice::tvm
