#include "engines/tvm/graph_engine.h"

namespace sluice::tvm {

std::map<std::string, std::size_t> GraphEngine::count_kernels(const Model& model) const {
  std::map<std::string, std::size_t> counts;
  for (const Node& node : model.as<TvmStage>().graph().nodes) {
    if (node.is_kernel() || node.is_copy()) ++counts[node.function];
  }
  return counts;
}

std::vector<KernelTime> GraphEngine::time_kernels(const Model& model, const std::vector<Tensor>& inputs,
                                                  const Device& device) const {
  const Graph& graph = model.as<TvmStage>().graph();
  const std::vector<double> seconds = time_calls(model.as<TvmStage>(), inputs, device);
  std::vector<KernelTime> times;
  for (const std::size_t node : calls_needed_for(graph, graph.heads))
    times.push_back({graph.nodes[node].name, graph.nodes[node].function, seconds[node]});
  return times;
}

}  // namespace sluice::tvm
