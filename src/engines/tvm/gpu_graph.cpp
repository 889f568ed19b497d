#include "engines/tvm/gpu_graph.h"

#include "engines/tvm/trial.h"
#include "gpu/devices.h"

namespace sluice::tvm {

GpuGraph::GpuGraph(const TvmStage& stage, const std::vector<std::size_t>& inputs, const Device& device)
    : conveyor_(std::make_shared<gpu::Conveyor>(open_gpu(device))),
      host_(stage.library()->device_kernels(), *conveyor_),
      executor_(stage, inputs, {}, &host_) {}

void GpuGraph::observe(std::span<const Tensor> inputs, const GraphExecutor::Observer& observer) {
  gpu::Trip trip(*conveyor_);
  std::vector<Tensor> placed(inputs.begin(), inputs.end());
  std::vector<gpu::BufferPtr> buffers;
  for (std::size_t i = 0; i < placed.size(); ++i) {
    if (reads_on_host(i)) continue;
    buffers.push_back(trip.upload(inputs[i].data().get(), inputs[i].byte_count()));
    placed[i] = Tensor::on_gpu(inputs[i].type(), inputs[i].shape(), buffers.back());
  }
  trip.compute(buffers, [&](gpu::Stream& /*which the host knows*/) {
    const GpuHost::Scope scope(host_, trip);
    executor_.observe(placed, observer);
  });
  trip.wait();
}

void GpuGraph::enqueue(gpu::Trip& trip, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const GpuHost::Scope scope(host_, trip);
  executor_.run(inputs, outputs);
}

std::unique_ptr<Executor> make_gpu_executor(const TvmStage& stage, const std::vector<std::size_t>& inputs,
                                            const Device& device) {
  return with_context(device.name(), [&] {
    auto graph = std::make_unique<GpuGraph>(stage, inputs, device);
    std::vector<Tensor> examples;
    for (const std::size_t input : inputs) examples.push_back(stage.example_input(input));
    run_trial(stage, [&](const GraphExecutor::Observer& observer) { graph->observe(examples, observer); });
    auto conveyor = graph->conveyor();
    return std::make_unique<GpuExecutor>(std::move(conveyor), std::move(graph));
  });
}

}  // namespace sluice::tvm
