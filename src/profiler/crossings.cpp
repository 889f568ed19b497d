#include "profiler/crossings.h"

#include <algorithm>
#include <set>

#include "runtime/launch.h"
#include "runtime/layout_links.h"

namespace sluice {
namespace {

template <typename Launch>
std::map<Port, Tensor> capture(Pipeline pipeline, const std::vector<Tensor>& inputs, const Launch& start) {
  std::set<Port> ports;
  for (const Stage& stage : pipeline.stages) {
    for (const Binding& binding : stage.bindings) ports.insert(binding.source);
  }
  const std::size_t first = pipeline.outputs.size();
  pipeline.outputs.insert(pipeline.outputs.end(), ports.begin(), ports.end());
  const std::vector<Tensor> outputs = start(pipeline, kDefaultQueueLimit)->run(inputs);
  std::map<Port, Tensor> crossings;
  for (std::size_t i = first; i < outputs.size(); ++i) crossings[pipeline.outputs[i]] = outputs[i];
  return crossings;
}

}  // namespace

std::map<Port, Tensor> capture_crossings(const Pipeline& pipeline, const std::vector<Tensor>& inputs) {
  return capture(pipeline, inputs, launch);
}

std::vector<OperatorTime> time_operators(const Pipeline& pipeline, const std::vector<Tensor>& inputs) {
  const Pipeline linked = link_layouts(pipeline);
  const std::map<Port, Tensor> crossings = capture(linked, inputs, launch_linked);
  std::vector<OperatorTime> operators;
  for (const Stage& stage : linked.stages) {
    if (stage.devices.front().is_remote()) continue;  // its own host can tell
    std::vector<Tensor> own(stage.model->signature().inputs.size());
    for (const auto& [input, source] : stage.bindings) own[input] = crossings.at(source);
    const std::vector<KernelTime> kernels = with_context(
        stage.where.text(), [&] { return stage.model->time_kernels(own, stage.devices.front()); });
    double total = 0;
    for (const KernelTime& kernel : kernels) total += kernel.seconds;
    for (const KernelTime& kernel : kernels)
      operators.push_back({stage.name, kernel, total > 0 ? kernel.seconds / total : 0});
  }
  std::ranges::stable_sort(operators, std::greater(),
                           [](const OperatorTime& each) { return each.kernel.seconds; });
  return operators;
}

}  // namespace sluice
