#include "profiler/crossings.h"

#include <algorithm>
#include <set>

#include "engines/registry.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

std::map<Port, Tensor> capture(Pipeline pipeline, const std::vector<Tensor>& inputs, bool is_compiled) {
  std::set<Port> ports;
  for (const Stage& stage : pipeline.stages) {
    for (const Binding& binding : stage.bindings) ports.insert(binding.source);
  }
  const std::size_t first = pipeline.outputs.size();
  pipeline.outputs.insert(pipeline.outputs.end(), ports.begin(), ports.end());
  const std::vector<Tensor> outputs =
      Batcher(is_compiled ? schedule(pipeline) : make_scheduler(pipeline), {}).run(inputs);
  std::map<Port, Tensor> crossings;
  for (std::size_t i = first; i < outputs.size(); ++i) crossings[pipeline.outputs[i]] = outputs[i];
  return crossings;
}

}  // namespace

std::map<Port, Tensor> capture_crossings(const Pipeline& pipeline, const std::vector<Tensor>& inputs) {
  return capture(pipeline, inputs, false);
}

std::vector<OperatorTime> time_operators(const Pipeline& pipeline, const std::vector<Tensor>& inputs) {
  const Pipeline compiled = compile(pipeline);
  const std::map<Port, Tensor> crossings = capture(compiled, inputs, true);
  std::vector<OperatorTime> operators;
  for (const Stage& stage : compiled.stages) {
    if (stage.devices.front().is_remote()) continue;  // its own host can tell
    std::vector<Tensor> own(stage.model->signature().inputs.size());
    for (const auto& [input, source] : stage.bindings) own[input] = crossings.at(source);
    const std::vector<KernelTime> kernels = with_context(stage.where.text(), [&] {
      return engine_for(*stage.model)
          .time_kernels(*stage.model, own,
                        stage.devices.front().is_openvino() ? Device() : stage.devices.front());
    });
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
