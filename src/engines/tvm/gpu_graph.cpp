#include "engines/tvm/gpu_graph.h"

#include <future>

#include "gpu/stage/devices.h"

namespace sluice::tvm {

GpuGraph::GpuGraph(const TvmStage& stage, const std::vector<std::size_t>& inputs, const Device& device)
    : streams_(std::make_shared<gpu::StreamSet>(open_gpu(device))),
      host_(Library::of(stage)->device_kernels(), *streams_),
      executor_(stage, inputs, {}, &host_) {}

void GpuGraph::observe(std::span<const Tensor> inputs, const CallObserver& observer) {
  gpu::GpuRun gpu_run(*streams_);
  std::vector<Tensor> placed(inputs.begin(), inputs.end());
  std::vector<gpu::BufferPtr> buffers;
  for (std::size_t i = 0; i < placed.size(); ++i) {
    if (reads_on_host(i)) continue;
    buffers.push_back(gpu_run.upload(inputs[i].data().get(), inputs[i].byte_count()));
    placed[i] = Tensor::on_gpu(inputs[i].type(), inputs[i].shape(), buffers.back());
  }
  gpu_run.compute(buffers, [&](gpu::Stream& /*which the host knows*/) {
    const GpuHost::Scope scope(host_, gpu_run);
    executor_.observe(placed, observer);
  });
  gpu_run.wait();
}

void GpuGraph::enqueue(gpu::GpuRun& gpu_run, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const GpuHost::Scope scope(host_, gpu_run);
  executor_.run(inputs, outputs, {});
}

std::unique_ptr<Executor> make_gpu_executor(const TvmStage& stage, const std::vector<std::size_t>& inputs,
                                            const Device& device) {
  return with_context(device.name(), [&] {
    auto graph = std::make_unique<GpuGraph>(stage, inputs, device);
    std::vector<Tensor> examples;
    for (const std::size_t input : inputs) examples.push_back(example_of(stage.signature().inputs[input]));
    const auto just_call = [](std::size_t /*node*/, const std::function<void()>& call) { call(); };
    // A thread of its own, so that the trial's workspace is freed with it.
    std::async(std::launch::async, [&] { graph->observe(examples, just_call); }).get();
    auto streams = graph->streams();
    return std::make_unique<GpuExecutor>(std::move(streams), std::move(graph));
  });
}

}  // namespace sluice::tvm
