#include "pipeline/pass_through.h"

namespace sluice {

std::vector<Tensor> pass_through(const Pipeline& pipeline, std::span<const Tensor> inputs,
                                 const RunStage& run) {
  std::map<Port, Tensor> values;
  std::map<Port, std::size_t> readers;
  for (std::size_t i = 0; i < inputs.size(); ++i) values[{.index = i}] = inputs[i];
  for (const Port port : pipeline.outputs) ++readers[port];
  for (const Stage& stage : pipeline.stages) {
    for (const Binding& binding : stage.bindings) ++readers[binding.source];
  }
  const auto take = [&](Port port) {
    return --readers[port] > 0 ? values[port] : std::exchange(values[port], {});
  };

  for (std::size_t index = 0; index < pipeline.stages.size(); ++index) {
    std::vector<Tensor> own(pipeline.stages[index].model->signature().inputs.size());
    for (const auto& [input, source] : pipeline.stages[index].bindings) own[input] = take(source);
    for (std::size_t i = 0; Tensor& output : run(index, own)) values[{index, i++}] = std::move(output);
  }
  std::vector<Tensor> outputs;
  std::ranges::transform(pipeline.outputs, std::back_inserter(outputs), take);
  return outputs;
}

}  // namespace sluice
