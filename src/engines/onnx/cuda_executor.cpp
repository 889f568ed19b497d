#include "engines/onnx/cuda_executor.h"

#include <fmt/ranges.h>
#include <onnxruntime_run_options_config_keys.h>
#include <onnxruntime_session_options_config_keys.h>

#include <algorithm>
#include <boost/scope/scope_exit.hpp>

#include "core/division_guard.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/text.h"
#include "engines/onnx/session.h"
#include "engines/onnx/types.h"
#include "engines/onnx/values.h"
#include "gpu/devices.h"
#include "gpu/executor.h"

namespace sluice {
namespace {

constexpr std::string_view kCudaProvider = "CUDAExecutionProvider";

Ort::SessionOptions cuda_options(const gpu::Conveyor& conveyor) {
  Ort::SessionOptions options = session_options(ORT_ENABLE_ALL);
  options.AddConfigEntry(kOrtSessionOptionsRecordEpGraphAssignmentInfo, "1");
  options.AddConfigEntry(kOrtSessionOptionsUseDeviceAllocatorForInitializers, "1");  // the arena rounds up
  // Its CPU layout would be given to any Conv that the provider leaves behind.
  options.AddConfigEntry(kOrtSessionOptionsDisableSpecifiedOptimizers, "NchwcTransformer");
  try {
    Ort::CUDAProviderOptions cuda;
    cuda.Update({{"device_id", std::to_string(conveyor.gpu->index())},
                 {"cudnn_conv_algo_search", "HEURISTIC"},  // or each new shape would start a search
                 {"use_tf32", "0"}});                      // which keeps only 10 bits of a float
    cuda.UpdateWithValue("user_compute_stream", conveyor.compute->native());
    options.AppendExecutionProvider_CUDA_V2(*cuda);
  } catch (const Ort::Exception& exception) {
    fail("ONNX Runtime's CUDA provider does not load: {}", translate(exception).what());
  }
  return options;
}

// The engine moves what the provider lacks to the CPU without a word.
void report_cpu_nodes(const Ort::Session& session, const std::string& device) {
  std::map<std::string, std::size_t> counts;
  std::size_t on_cpu = 0;
  std::size_t all = 0;
  for (const Ort::ConstEpAssignedSubgraph& part : session.GetEpGraphAssignmentInfo()) {
    const std::vector<Ort::ConstEpAssignedNode> nodes = part.GetNodes();
    all += nodes.size();
    if (part.GetEpName() == kCudaProvider) continue;
    on_cpu += nodes.size();
    for (const Ort::ConstEpAssignedNode& node : nodes) ++counts[node.GetOperatorType()];
  }
  std::vector<std::string> listed;
  for (const auto& [op, count] : counts) listed.push_back(fmt::format("{} {}", count, printable(op)));
  if (on_cpu > 0)
    log::warning("on {}, ONNX Runtime leaves {} of a stage's {} on the CPU: {}", device, on_cpu,
                 count_of(all, "node"), fmt::join(listed, ", "));
}

bool is_device_memory(const Ort::ConstMemoryInfo& place) {
  return static_cast<const OrtMemoryInfo*>(place) != nullptr &&
         place.GetDeviceType() == OrtMemoryInfoDeviceType_GPU &&
         place.GetDeviceMemoryType() == OrtDeviceMemoryType_DEFAULT;
}

// For each of `wanted`, whether the engine has it in the GPU's memory. Shapes, for one, it keeps on the host.
std::vector<bool> find_on_gpu(const std::vector<std::string>& wanted, const std::vector<TensorSpec>& specs,
                              const std::vector<std::string>& names,
                              const std::vector<Ort::ConstMemoryInfo>& places) {
  std::vector<bool> on_gpu;
  for (const std::string& name : wanted) {
    const std::size_t position = std::ranges::find(names, name) - names.begin();
    const TensorSpec& spec = *std::ranges::find(specs, name, &TensorSpec::name);
    on_gpu.push_back(position < places.size() && is_numeric(spec.type) && !spec.optional &&
                     is_device_memory(places[position]));
  }
  return on_gpu;
}

// Outputs lie in its arena, and keep it.
struct CudaSession {
  std::shared_ptr<gpu::Conveyor> conveyor;  // its stream must outlive the session
  Ort::Session session;
};

class CudaWork final : public GpuWork {
 public:
  CudaWork(const OnnxModel& model, const std::shared_ptr<gpu::Conveyor>& conveyor,
           std::vector<std::string> inputs, std::vector<std::string> outputs)
      : opened_(std::make_shared<CudaSession>(conveyor, open_session(model.proto, cuda_options(*conveyor)))),
        device_("Cuda", OrtArenaAllocator, conveyor->gpu->index(), OrtMemTypeDefault),
        input_names_(std::move(inputs)),
        output_names_(std::move(outputs)),
        binding_(opened_->session) {
    const Ort::Session& session = opened_->session;
    const Signature signature = signature_of(model.proto);
    inputs_on_gpu_ = find_on_gpu(input_names_, signature.inputs, session.GetInputNames(),
                                 session.GetMemoryInfoForInputs());
    outputs_on_gpu_ = find_on_gpu(output_names_, signature.outputs, session.GetOutputNames(),
                                  session.GetMemoryInfoForOutputs());
    run_options_.AddConfigEntry(kOrtRunOptionsConfigDisableSynchronizeExecutionProviders, "1");
    bytes_at_rest_ = arena_statistic(session, device_, "InUse");
    report_cpu_nodes(session, conveyor->gpu->name());
  }

  bool reads_on_host(std::size_t input) const override { return !inputs_on_gpu_[input]; }

  void enqueue(gpu::Trip& trip, std::span<const Tensor> inputs, std::span<Tensor> outputs) override {
    try {
      std::vector<Ort::Value> results = run(inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        outputs[i] = outputs_on_gpu_[i] ? adopt(trip, std::move(results.at(i)), inputs)
                                        : adopt_value(std::move(results.at(i)), inputs);
      }
    } catch (const Ort::Exception& exception) {
      throw translate(exception);
    }
  }

  std::uint64_t working_bytes() const override {
    const std::uint64_t peak = arena_statistic(opened_->session, device_, "MaxInUse");
    return peak - std::min(peak, bytes_at_rest_);
  }

 private:
  // A binding that was kept would have the next run overwrite these outputs.
  std::vector<Ort::Value> run(std::span<const Tensor> inputs) {
    const boost::scope::scope_exit unbound([&] {
      binding_.ClearBoundInputs();
      binding_.ClearBoundOutputs();
    });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].present()) bind(input_names_[i], inputs[i]);
    }
    for (std::size_t i = 0; i < output_names_.size(); ++i)
      binding_.BindOutput(output_names_[i].c_str(), outputs_on_gpu_[i] ? device_ : host_);
    std::atomic<bool> trapped = false;
    const DivisionGuard guard(trapped);
    opened_->session.Run(run_options_, binding_);
    if (trapped.load()) fail("an integer division by zero, or one that overflows");
    return binding_.GetOutputValues();
  }

  void bind(const std::string& name, const Tensor& tensor) {
    if (tensor.type() == DataType::kOpaque) {
      Ort::ThrowOnError(Ort::GetApi().BindInput(binding_, name.c_str(), value_inside(tensor)));
    } else if (const gpu::BufferPtr& buffer = tensor.gpu_buffer()) {
      const auto type = static_cast<ONNXTensorElementDataType>(onnx_element_type_of(tensor.type()));
      binding_.BindInput(name.c_str(),
                         Ort::Value::CreateTensor(device_, buffer->data(), tensor.byte_count(),
                                                  tensor.shape().data(), tensor.shape().size(), type));
    } else {
      binding_.BindInput(name.c_str(), borrow_as_value(tensor));
    }
  }

  // The arena reuses what is freed at once, so the value is held until its buffer is consumed.
  Tensor adopt(gpu::Trip& trip, Ort::Value value, std::span<const Tensor> inputs) const {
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
    if (bytes == 0) return Tensor::allocate(type, std::move(shape));  // it has no address
    return Tensor::on_gpu(type, std::move(shape),
                          trip.adopt({std::make_shared<Held>(opened_, std::move(value)), data}, bytes));
  }

  std::shared_ptr<CudaSession> opened_;
  Ort::MemoryInfo device_;
  Ort::MemoryInfo host_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  std::vector<bool> inputs_on_gpu_;
  std::vector<bool> outputs_on_gpu_;
  Ort::IoBinding binding_;
  Ort::RunOptions run_options_;
  std::uint64_t bytes_at_rest_ = 0;
};

}  // namespace

bool has_cuda_provider() {
  static const bool has = std::ranges::count(Ort::GetAvailableProviders(), kCudaProvider) > 0;
  return has;
}

std::unique_ptr<Executor> make_cuda_executor(const OnnxModel& model, const Device& device,
                                             std::vector<std::string> inputs,
                                             std::vector<std::string> outputs) {
  return with_context(device.name(), [&] {
    auto conveyor = std::make_shared<gpu::Conveyor>(open_gpu(device));
    auto work = std::make_unique<CudaWork>(model, conveyor, std::move(inputs), std::move(outputs));
    release_free_memory();
    return std::make_unique<GpuExecutor>(std::move(conveyor), std::move(work));
  });
}

}  // namespace sluice
