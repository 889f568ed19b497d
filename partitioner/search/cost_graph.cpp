#include "partitioner/search/cost_graph.h"

#include <algorithm>
#include <map>

namespace sluice {
namespace {

// Element i is for the cut after i nodes, from none to all.
std::vector<Boundary> boundaries_of(const CostGraph& graph, const std::vector<double>& times) {
  std::vector<Boundary> boundaries(graph.nodes.size() + 1);
  const auto add = [](Boundary& to, const Boundary& from, std::int64_t sign) {
    to.bytes += sign * from.bytes;
    to.tensors += sign * from.tensors;
    to.fused_tensors += sign * from.fused_tensors;
  };
  for (const CostGraph::Value& value : graph.values) {  // first as changes from one cut to the next
    const Boundary crossing{
        .bytes = static_cast<std::int64_t>(value.bytes), .tensors = 1, .fused_tensors = value.fused ? 1 : 0};
    add(boundaries[value.producer + 1], crossing, 1);
    add(boundaries[value.consumers.back() + 1], crossing, -1);
  }
  for (std::size_t i = 1; i < boundaries.size(); ++i) {
    add(boundaries[i], boundaries[i - 1], 1);
    boundaries[i].time_before = boundaries[i - 1].time_before + times[i - 1];
    boundaries[i].weight_bytes_before =
        boundaries[i - 1].weight_bytes_before + graph.nodes[i - 1].weight_bytes;
  }
  return boundaries;
}

}  // namespace

std::vector<CutPoint> good_cut_points(const CostGraph& graph, const std::vector<double>& times) {
  const std::size_t count = graph.nodes.size();
  std::vector<const CostGraph::Value*> output_of(count);
  std::vector<std::size_t> first_reader(count, count);
  for (const CostGraph::Value& value : graph.values) {
    if (output_of[value.producer] == nullptr) output_of[value.producer] = &value;
    first_reader[value.producer] = std::min(first_reader[value.producer], value.consumers.front());
  }
  const std::vector<Boundary> boundaries = boundaries_of(graph, times);
  std::map<std::optional<std::int64_t>, std::size_t> last_of_group;
  for (std::size_t node = 0; node < count; ++node) last_of_group[graph.nodes[node].group] = node;
  std::vector<CutPoint> points;
  std::size_t group_ends = 0;   // the node by which every group that has begun is whole
  std::size_t all_read_by = 0;  // the node by which every earlier one has a reader
  std::string layer;
  for (std::size_t node = 0; node + 1 < count; ++node) {
    if (!graph.nodes[node].layer.empty()) layer = graph.nodes[node].layer;
    group_ends = std::max(group_ends, graph.nodes[node].group ? last_of_group[graph.nodes[node].group] : 0);
    if (group_ends <= node && all_read_by <= node && output_of[node] != nullptr &&
        boundaries[node + 1].fused_tensors == 0) {
      points.push_back({output_of[node]->name, graph.nodes[node].op, layer, boundaries[node + 1]});
    }
    all_read_by = std::max(all_read_by, first_reader[node]);
  }
  return points;
}

}  // namespace sluice
