#include "formats/tvm/device_copies.h"

#include <algorithm>
#include <optional>
#include <ranges>

namespace sluice::tvm {

Graph without_edge_copies(Graph graph) {
  // Entries that share memory are known by the first of them.
  std::vector<std::size_t> first(graph.entries.size());
  std::vector<std::optional<std::size_t>> kernels_on(graph.entries.size());
  for (const Node& node : graph.nodes) {
    for (const std::size_t entry : node.outputs)
      first[entry] = node.is_view() ? first[node.inputs[0]] : entry;
    if (!node.is_kernel()) continue;
    for (const auto* entries : {&node.inputs, &node.outputs}) {
      for (const std::size_t entry : *entries) kernels_on[first[entry]] = graph.entries[entry].device_type;
    }
  }
  for (Node& node : graph.nodes) {
    if (!node.is_view() && !node.is_copy()) continue;
    const std::size_t from = first[node.inputs[0]];
    const std::size_t to = node.outputs[0];
    if (node.is_copy() && kernels_on[from] && kernels_on[to]) continue;
    if (!kernels_on[from]) kernels_on[from] = kernels_on[to];
    first[to] = from;
    node.function = "__nop";
  }
  for (std::size_t entry = 0; entry < first.size(); ++entry)
    graph.entries[entry].device_type = kernels_on[first[entry]].value_or(kDLCPU);
  return graph;
}

// Stages alternate between the two types of device. A copy or a view stays with the kernel that it follows,
// if there is one, and otherwise goes to its first reader.
std::vector<std::vector<std::size_t>> stages_by_device(const Graph& graph) {
  const std::vector<std::size_t> calls = calls_needed_for(graph, graph.heads);
  std::vector<std::optional<std::size_t>> stage_of(graph.nodes.size());
  std::optional<std::size_t> first_type;
  for (const std::size_t call : calls) {
    const Node& node = graph.nodes[call];
    for (const std::size_t entry : node.inputs)
      stage_of[call] = std::max(stage_of[call], stage_of[graph.entries[entry].node]);
    if (!node.is_kernel()) continue;
    if (!first_type) first_type = graph.device_type_of(node);
    const std::size_t earliest = stage_of[call].value_or(0);
    stage_of[call] = earliest + ((earliest % 2 == 0) == (graph.device_type_of(node) == first_type) ? 0 : 1);
  }
  std::vector<std::optional<std::size_t>> first_reader(graph.nodes.size());
  std::vector<std::vector<std::size_t>> stages;
  for (const std::size_t call : calls | std::views::reverse) {
    const std::size_t stage = stage_of[call].value_or(first_reader[call].value_or(0));
    for (const std::size_t entry : graph.nodes[call].inputs) {
      std::optional<std::size_t>& reader = first_reader[graph.entries[entry].node];
      reader = std::min(reader.value_or(stage), stage);
    }
    stages.resize(std::max(stages.size(), stage + 1));
    stages[stage].push_back(call);
  }
  for (std::vector<std::size_t>& stage : stages) std::ranges::reverse(stage);
  return stages;
}

}  // namespace sluice::tvm
