#include "engines/onnxruntime/cuda/executor.h"

#include <algorithm>
#include <boost/scope/scope_exit.hpp>

#include "base/text.h"
#include "engines/onnxruntime/cuda/graphs.h"
#include "engines/onnxruntime/cuda/input_checks.h"
#include "engines/onnxruntime/cuda/sessions.h"
#include "engines/onnxruntime/errors.h"
#include "engines/onnxruntime/values.h"
#include "formats/onnx/split_graph.h"
#include "formats/onnx/types.h"
#include "gpu/stage/devices.h"
#include "gpu/stage/executor.h"
#include "platform/division_guard.h"
#include "platform/machine.h"

namespace sluice {
namespace {

bool is_device_memory(const Ort::ConstMemoryInfo& place) {
  return static_cast<const OrtMemoryInfo*>(place) != nullptr &&
         place.GetDeviceType() == OrtMemoryInfoDeviceType_GPU &&
         place.GetDeviceMemoryType() == OrtDeviceMemoryType_DEFAULT;
}

// A tensor of a run, as the engine's sessions know it.
struct SessionTensor {
  std::string name;
  bool exists = false;  // the engine drops an optional input that it does not read
  bool on_gpu = false;  // the engine keeps some tensors, such as shapes, on the host
};

std::vector<SessionTensor> locate(const std::vector<std::string>& wanted,
                                  const std::vector<TensorSpec>& specs, const std::vector<std::string>& names,
                                  const std::vector<Ort::ConstMemoryInfo>& places) {
  std::vector<SessionTensor> tensors;
  for (const std::string& name : wanted) {
    SessionTensor& tensor = tensors.emplace_back(name);
    const auto spec = index_of(specs, name);
    if (!spec) continue;
    const std::size_t position = std::ranges::find(names, name) - names.begin();
    tensor.exists = true;
    tensor.on_gpu = position < places.size() && is_numeric(specs[*spec].type) && !specs[*spec].optional &&
                    is_device_memory(places[position]);
  }
  return tensors;
}

class CudaWork final : public GpuWork {
 public:
  CudaWork(const OnnxModel& written, const Compute& compute, const std::shared_ptr<gpu::StreamSet>& streams,
           const std::vector<std::string>& inputs)
      : checks_(written, inputs),
        sessions_(CudaModel(written, compute.arithmetic(), streams), compute.cuda_graphs),
        device_(cuda_memory_of(*streams->gpu)) {
    const CudaModel& model = sessions_.model();
    const Ort::Session& session = sessions_.first().session();
    const Signature signature = signature_of(model.model().proto);
    std::vector<std::string> outputs;
    for (const onnx::ValueInfoProto& output : written.proto.graph().output())
      outputs.push_back(model.output_name(output.name()));
    inputs_ = locate(inputs, signature.inputs, session.GetInputNames(), session.GetMemoryInfoForInputs());
    outputs_ =
        locate(outputs, signature.outputs, session.GetOutputNames(), session.GetMemoryInfoForOutputs());
    model.report_cpu_nodes(session);
    if (!compute.cuda_graphs) return;
    if (const auto why = why_not_captured(written)) {
      log::info("a stage on {} runs without CUDA graphs: {}", streams->gpu->name(), *why);
    } else {
      graphs_.emplace(sessions_.shared_model(), inputs, outputs);
    }
  }

  bool reads_on_host(std::size_t input) const override { return !inputs_[input].on_gpu; }
  bool checks_on_host(std::size_t input) const override { return checks_.reads(input); }
  void check(std::span<const Tensor> inputs) const override { checks_.require_valid(inputs); }
  bool prefers_few_shapes() const override { return graphs_ || sessions_.has_one_for_each_shape(); }
  std::uint64_t working_bytes() const override { return sessions_.working_bytes(); }

  // The sessions for other shapes may hold the memory that this run lacks.
  void enqueue(gpu::GpuRun& gpu_run, std::span<const Tensor> inputs, std::span<Tensor> outputs) override {
    try {
      enqueue_once(gpu_run, inputs, outputs);
    } catch (const Error& error) {
      if (!sessions_.has_one_for_each_shape() || lower_case(error.what()).find("alloc") == std::string::npos)
        throw;
      sessions_.close_all_but_first();
      enqueue_once(gpu_run, inputs, outputs);
    }
  }

 private:
  // A replay does only what the GPU did when it was captured.
  std::optional<std::string_view> why_not_captured(const OnnxModel& written) const {
    if (!sessions_.model().is_optimized()) return "ONNX Runtime cannot save it";
    if (!std::ranges::all_of(inputs_, &SessionTensor::on_gpu) ||
        !std::ranges::all_of(outputs_, &SessionTensor::on_gpu))
      return "some of its inputs or outputs are on the host";
    const SplitGraph graph(written);
    const auto is_random = [&](const onnx::ValueInfoProto& output) { return graph.is_random(output.name()); };
    if (std::ranges::any_of(written.proto.graph().output(), is_random)) return "it draws random numbers";
    return std::nullopt;
  }

  void enqueue_once(gpu::GpuRun& gpu_run, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
    try {
      if (graphs_ && graphs_->replay(gpu_run, inputs, outputs)) return;
      if (!sessions_.model().is_optimized()) sessions_.model().streams()->compute->record()->wait();
      const std::shared_ptr<CudaSession> session = sessions_.session_for(inputs);
      std::vector<Ort::Value> results = run(*session, inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        outputs[i] = outputs_[i].on_gpu ? adopt(gpu_run, session, std::move(results.at(i)), inputs)
                                        : adopt_value(std::move(results.at(i)), inputs);
      }
      if (graphs_) graphs_->note(inputs, outputs);
    } catch (const Ort::Exception& exception) {
      throw translate(exception);
    }
  }

  // A binding that was kept would have the next run overwrite these outputs.
  std::vector<Ort::Value> run(CudaSession& session, std::span<const Tensor> inputs) {
    Ort::IoBinding& binding = session.binding();
    const boost::scope::scope_exit unbound([&] {
      binding.ClearBoundInputs();
      binding.ClearBoundOutputs();
    });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].present() && inputs_[i].exists) bind(binding, inputs_[i].name, inputs[i]);
    }
    for (const SessionTensor& output : outputs_)
      binding.BindOutput(output.name.c_str(), output.on_gpu ? device_ : host_);
    std::atomic<bool> trapped = false;
    const DivisionGuard guard(trapped);
    session.run();
    if (trapped.load()) throw bad_division();
    return binding.GetOutputValues();
  }

  void bind(Ort::IoBinding& binding, const std::string& name, const Tensor& tensor) const {
    if (tensor.type() == DataType::kOpaque) {
      Ort::ThrowOnError(Ort::GetApi().BindInput(binding, name.c_str(), value_inside(tensor)));
    } else if (const gpu::BufferPtr& buffer = tensor.gpu_buffer()) {
      const auto type = static_cast<ONNXTensorElementDataType>(onnx_element_type_of(tensor.type()));
      binding.BindInput(name.c_str(),
                        Ort::Value::CreateTensor(device_, buffer->data(), tensor.byte_count(),
                                                 tensor.shape().data(), tensor.shape().size(), type));
    } else {
      binding.BindInput(name.c_str(), borrow_as_value(tensor));
    }
  }

  // The arena reuses what is freed at once, so the value is held until its buffer is consumed.
  static Tensor adopt(gpu::GpuRun& gpu_run, const std::shared_ptr<CudaSession>& session, Ort::Value value,
                      std::span<const Tensor> inputs) {
    struct Held {
      std::shared_ptr<CudaSession> session;
      Ort::Value value;
    };
    if (!is_device_memory(value.GetTensorMemoryInfo())) return adopt_value(std::move(value), inputs);
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    const DataType type = data_type_of(info.GetElementType());
    const std::vector<std::int64_t> dims = info.GetShape();
    Shape shape(dims.begin(), dims.end());
    void* const data = value.GetTensorMutableRawData();
    for (const Tensor& input : inputs) {  // an input that is also an output comes back as it is
      if (input.gpu_buffer() && input.gpu_buffer()->data() == data)
        return Tensor::on_gpu(type, std::move(shape), input.gpu_buffer());
    }
    const std::size_t bytes = element_count(shape) * size_of(type);
    if (bytes == 0) return Tensor::allocate(type, std::move(shape));  // empty, so it has no address
    return Tensor::on_gpu(type, std::move(shape),
                          gpu_run.adopt({std::make_shared<Held>(session, std::move(value)), data}, bytes));
  }

  InputChecks checks_;
  CudaSessions sessions_;
  std::optional<CudaGraphs> graphs_;
  Ort::MemoryInfo device_;
  Ort::MemoryInfo host_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<SessionTensor> inputs_;
  std::vector<SessionTensor> outputs_;
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor(const OnnxModel& model, const Device& device,
                                             const Compute& compute, const std::vector<std::string>& inputs) {
  return with_context(device.name(), [&] {
    auto streams = std::make_shared<gpu::StreamSet>(open_gpu(device));
    auto work = std::make_unique<CudaWork>(model, compute, streams, inputs);
    release_free_memory();
    return std::make_unique<GpuExecutor>(std::move(streams), std::move(work));
  });
}

}  // namespace sluice
