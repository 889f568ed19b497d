#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "engines/onnxruntime/cuda/executor.h"
#include "engines/onnxruntime/cuda/libraries.h"
#include "engines/onnxruntime/executor.h"
#include "engines/onnxruntime/infer_types.h"
#include "engines/onnxruntime/kernel_times.h"
#include "engines/onnxruntime/model_parts.h"
#include "engines/onnxruntime/parts.h"
#include "engines/onnxruntime/pieces.h"
#include "engines/onnxruntime/runtime.h"
#include "engines/onnxruntime/session.h"
#include "engines/onnxruntime/values.h"
#include "engines/onnxruntime/worst_case.h"
#include "formats/onnx/stage.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

const OnnxModel& onnx_of(const Model& model) {
  return model.as<OnnxStage>().model();
}

class OnnxRuntimeEngine final : public Engine {
 public:
  std::string_view name() const override { return "onnxruntime"; }
  const Format& format() const override { return onnx_format(); }
  std::string version() const override { return onnx_runtime().version; }

  Json describe_library() const override {
    const OnnxRuntime& runtime = onnx_runtime();
    return {{"version", runtime.version},
            {"library", runtime.library},
            {"cuda_provider", runtime.has_cuda_provider},
            {"missing_libraries",
             runtime.has_cuda_provider ? load_cuda_libraries() : std::vector<std::string>()}};
  }

  ModelPtr read_own_file(const StageFiles& files, Snapshot& snapshot) const override {
    const MappedFile mapped(snapshot.take(files.lib).path);
    if (mapped.text().size() < 8 || mapped.text().substr(4, 4) != "ORTM") return nullptr;
    return with_context(files.lib.string(), [&] {
      return make_onnx_stage(convert_ort_format(mapped.text(), take_operators(files, snapshot)));
    });
  }

  // ONNX Runtime accepts outputs without types.
  ModelPtr complete(ModelPtr model) const override {
    onnx_runtime();
    std::vector<std::string> untyped;
    for (const onnx::ValueInfoProto& output : onnx_of(*model).proto.graph().output()) {
      const onnx::TypeProto& type = output.type();
      const bool no_element =
          type.has_tensor_type() && type.tensor_type().elem_type() == onnx::TensorProto::UNDEFINED;
      if (type.value_case() == onnx::TypeProto::VALUE_NOT_SET || no_element) untyped.push_back(output.name());
    }
    if (untyped.empty()) return model;
    OnnxModel typed = onnx_of(*model);
    const TypesByName types = infer_types(typed, untyped);
    for (onnx::ValueInfoProto& output : *typed.proto.mutable_graph()->mutable_output()) {
      if (const auto found = types.find(output.name()); found != types.end())
        *output.mutable_type() = found->second;
    }
    return std::make_shared<OnnxStage>(std::move(typed));
  }

  std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind) const override {
    if (kind == Device::Kind::kCpu) return std::nullopt;
    if (kind == Device::Kind::kOpenCl) return "ONNX Runtime has no OpenCL provider; use a CPU or CUDA";
    if (onnx_of(model).for_this_cpu) return "it has been given this CPU's layouts";
    if (onnx_runtime().has_cuda_provider) return std::nullopt;
    return "this build of ONNX Runtime has no CUDA provider; set $SLUICE_ONNXRUNTIME to one that has, as the "
           "manual's page on GPUs shows";
  }

  bool has_precision(Precision precision, const Device& device) const override {
    return precision == Precision::kFp32 ||
           (precision != Precision::kBf16 && device.kind() == Device::Kind::kCuda);
  }

  bool has_cuda_graphs() const override { return true; }
  bool can_flush_underflow() const override { return true; }

  std::unique_ptr<ModelParts> divide(const Model& model, std::size_t wanted) const override {
    return divide_onnx(std::make_unique<SplitGraph>(onnx_of(model)),
                       std::vector<std::string>(model.node_count()), wanted);
  }

  Pipeline compile(Pipeline pipeline) const override { return link_layouts(std::move(pipeline)); }

  std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                        const ExecutorRequest& request) const override {
    ExecutorRequest on_cpus = request;
    std::erase_if(on_cpus.devices, std::mem_fn(&Device::is_gpu));
    std::vector<std::unique_ptr<Executor>> executors;
    if (request.piece_bytes == 0) executors = make_onnx_executors(onnx_of(model), on_cpus);
    while (executors.size() < on_cpus.devices.size())
      executors.push_back(
          make_piecewise_executor(onnx_of(model), request, on_cpus.devices[executors.size()]));
    std::vector<std::string> inputs;
    for (const std::size_t index : request.inputs) inputs.push_back(model.signature().inputs.at(index).name);
    for (std::ptrdiff_t i = 0; i < std::ssize(request.devices); ++i) {
      if (const Device& device = request.devices[i]; device.is_gpu())
        executors.insert(executors.begin() + i,
                         make_cuda_executor(onnx_of(model), device, request.compute, inputs));
    }
    return executors;
  }

  // A session holds a convolution's weights three times while it folds and reorders them, and in the end
  // it can read them straight from a file. In two steps it holds them twice.
  ModelPtr optimize_for_cores(const Model& model) const override {
    if (!has_convolution(onnx_of(model).proto.graph()) || !onnx_of(model).operators.empty()) return nullptr;
    OnnxModel optimized = optimize_for_this_cpu(optimize(onnx_of(model), analysis_options(ORT_ENABLE_BASIC)));
    if (names_of(signature_of(optimized.proto).inputs) != names_of(model.signature().inputs)) return nullptr;
    *optimized.proto.mutable_graph()->mutable_output() = onnx_of(model).proto.graph().output();
    optimized.for_this_cpu = false;
    return std::make_shared<OnnxStage>(std::move(optimized));
  }

  std::optional<Clock::duration> worst_case_time(const Model& model) const override {
    return worst_case_time_of(onnx_of(model));
  }

  Tensor example_input(const Model& model, std::size_t input) const override {
    const auto& inputs = onnx_of(model).proto.graph().input();
    const std::string& wanted = model.signature().inputs.at(input).name;
    return example_value(std::ranges::find(inputs, wanted, &onnx::ValueInfoProto::name)->type());
  }

  std::map<std::string, std::size_t> count_kernels(const Model& model) const override {
    const OnnxModel optimized = optimize_for_this_cpu(onnx_of(model));
    std::map<std::string, std::size_t> counts;
    for (const onnx::NodeProto& node : optimized.proto.graph().node()) ++counts[node.op_type()];
    return counts;
  }

  std::vector<KernelTime> time_kernels(const Model& model, const std::vector<Tensor>& inputs,
                                       const Device& device) const override {
    if (device.is_gpu()) {
      log::warning("leaving out the operators on {}: ONNX Runtime's profiler times only their launches",
                   device.name());
      return {};
    }
    const OnnxModel optimized = optimize_for_this_cpu(onnx_of(model));
    std::vector<Tensor> arranged;  // the engine may have dropped inputs that it does not read
    for (const TensorSpec& input : signature_of(optimized.proto).inputs)
      arranged.push_back(inputs.at(find_input(model.signature(), input.name)));
    std::vector<KernelTime> times;
    for (const KernelRecord& record : profile_kernels(optimized, arranged, device)) {
      const onnx::NodeProto& node = optimized.proto.graph().node(static_cast<int>(times.size()));
      times.push_back({node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
                       node.op_type(), record.seconds});
    }
    return times;
  }

  std::optional<Speed> time_cores(const Device& cpus) const override { return time_matrix_products(cpus); }

  bool can_cut() const override { return true; }

  std::unique_ptr<Cutter> make_cutter(const Model& model, const std::vector<NamedTensor>& sample,
                                      CutFor use) const override {
    return make_onnx_cutter(onnx_of(model), sample, use);
  }
};

}  // namespace

const Engine& onnxruntime_engine() {
  static const OnnxRuntimeEngine engine;
  return engine;
}

}  // namespace sluice
