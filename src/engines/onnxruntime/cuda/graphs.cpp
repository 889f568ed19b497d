#include "engines/onnxruntime/cuda/graphs.h"

#include "base/log.h"
#include "base/text.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

// Each keeps the working memory of its run.
constexpr std::size_t kMostGraphs = 10;

}  // namespace

CudaGraphs::CudaGraphs(std::shared_ptr<const CudaModel> model, std::vector<std::string> inputs,
                       std::vector<std::string> outputs)
    : model_(std::move(model)), input_names_(std::move(inputs)), output_names_(std::move(outputs)) {}

void CudaGraphs::note(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const auto has_address = [](const Tensor& tensor) { return tensor.gpu_buffer() && tensor.size() > 0; };
  if (has_failed_ || graphs_.size() == kMostGraphs || !std::ranges::all_of(inputs, has_address) ||
      !std::ranges::all_of(outputs, has_address))
    return;
  const auto slot_for = [](const Tensor& tensor) {
    return Slot{tensor.type(), tensor.shape(), tensor.byte_count()};
  };
  Graph& graph = graphs_.emplace_back();
  std::ranges::transform(inputs, std::back_inserter(graph.inputs), slot_for);
  std::ranges::transform(outputs, std::back_inserter(graph.outputs), slot_for);
}

bool CudaGraphs::replay(gpu::GpuRun& gpu_run, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const auto graph = std::ranges::find_if(graphs_, [&](const Graph& each) {
    return std::ranges::equal(each.inputs, inputs, {}, &Slot::shape, &Tensor::shape);
  });
  if (has_failed_ || graph == graphs_.end()) return false;
  if (graph->session) {
    copy_in(*graph, inputs);
    graph->session->run();
  } else {
    try {
      capture(*graph, inputs);
    } catch (const std::exception& error) {
      log::info("a stage on {} runs without CUDA graphs: {}", model_->streams()->gpu->name(),
                printable(error.what()));
      has_failed_ = true;
      return false;
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Slot& slot = graph->outputs[i];
    outputs[i] = Tensor::on_gpu(slot.type, slot.shape, gpu_run.output(slot.bytes));
    model_->streams()->compute->copy(outputs[i].gpu_buffer()->data(), slot.memory.get(), slot.bytes);
  }
  return true;
}

void CudaGraphs::copy_in(const Graph& graph, std::span<const Tensor> inputs) const {
  for (std::size_t i = 0; i < inputs.size(); ++i)
    model_->streams()->compute->copy(graph.inputs[i].memory.get(), inputs[i].gpu_buffer()->data(),
                                     graph.inputs[i].bytes);
}

// The engine's first run of such a session warms it up, captures it and replays it.
void CudaGraphs::capture(Graph& graph, std::span<const Tensor> inputs) const {
  const gpu::Gpu& gpu = *model_->streams()->gpu;
  const auto allocate = [&](Slot& slot) {
    slot.memory = gpu.allocate(slot.bytes);
    return Ort::Value::CreateTensor(cuda_memory_of(gpu), slot.memory.get(), slot.bytes, slot.shape.data(),
                                    slot.shape.size(),
                                    static_cast<ONNXTensorElementDataType>(onnx_element_type_of(slot.type)));
  };
  graph.session = std::make_unique<CudaSession>(model_, CudaModel::Launches::kCaptured);
  Ort::IoBinding& binding = graph.session->binding();
  for (std::size_t i = 0; i < graph.inputs.size(); ++i)
    binding.BindInput(input_names_[i].c_str(), allocate(graph.inputs[i]));
  for (std::size_t i = 0; i < graph.outputs.size(); ++i)
    binding.BindOutput(output_names_[i].c_str(), allocate(graph.outputs[i]));
  copy_in(graph, inputs);
  model_->call_alone([&] { graph.session->run(); });
}

}  // namespace sluice
