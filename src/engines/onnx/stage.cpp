#include "engines/onnx/stage.h"

#include "core/files.h"
#include "core/json.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/text.h"
#include "engines/onnx/cuda/executor.h"
#include "engines/onnx/cuda/libraries.h"
#include "engines/onnx/engine.h"
#include "engines/onnx/executor.h"
#include "engines/onnx/graph.h"
#include "engines/onnx/infer_types.h"
#include "engines/onnx/kernel_times.h"
#include "engines/onnx/runtime.h"
#include "engines/onnx/session.h"
#include "engines/onnx/types.h"
#include "engines/onnx/values.h"

namespace sluice {
namespace {

// Accepts what ONNX Runtime accepts beyond the standard: unsorted nodes, and repeated or untyped outputs.
void normalize(OnnxModel& model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  if (graph.output().empty()) fail("the model has no outputs");
  NameSet seen;
  erase_from(*graph.mutable_output(), [&](const auto& output) { return !seen.insert(output.name()).second; });
  remove_dead_nodes(graph);

  std::vector<std::string> untyped;
  for (const onnx::ValueInfoProto& output : graph.output()) {
    const onnx::TypeProto& type = output.type();
    const bool no_element =
        type.has_tensor_type() && type.tensor_type().elem_type() == onnx::TensorProto::UNDEFINED;
    if (type.value_case() == onnx::TypeProto::VALUE_NOT_SET || no_element) untyped.push_back(output.name());
  }
  const auto types = infer_types(model, untyped);
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    if (const auto found = types.find(output.name()); found != types.end()) {
      *output.mutable_type() = found->second;
    }
  }
}

}  // namespace

OnnxStage::OnnxStage(OnnxModel model, bool optimized)
    : model_(std::move(model)), signature_(signature_of(model_.proto)), optimized_(optimized) {}

std::optional<std::string> OnnxStage::obstacle_to(Device::Kind kind) const {
  if (kind == Device::Kind::kCpu) return std::nullopt;
  if (kind == Device::Kind::kOpenCl) return "ONNX Runtime has no OpenCL provider; use a CPU or CUDA";
  if (optimized_) return "it has been given this CPU's layouts";
  if (onnx_runtime().has_cuda_provider) return std::nullopt;
  return "this build of ONNX Runtime has no CUDA provider; set $SLUICE_ONNXRUNTIME to one that has, as the "
         "manual's page on GPUs shows";
}

std::map<std::string, std::size_t> OnnxStage::count_kernels() const {
  const OnnxModel optimized = optimized_ ? model_ : optimize_for_this_cpu(model_);
  std::map<std::string, std::size_t> counts;
  for (const onnx::NodeProto& node : optimized.proto.graph().node()) ++counts[node.op_type()];
  return counts;
}

std::vector<KernelTime> OnnxStage::time_kernels(const std::vector<Tensor>& inputs,
                                                const Device& device) const {
  if (device.is_gpu()) {
    log::warning("leaving out the operators on {}: ONNX Runtime's profiler times only their launches",
                 device.name());
    return {};
  }
  const OnnxModel optimized = optimized_ ? model_ : optimize_for_this_cpu(model_);
  std::vector<Tensor> arranged;  // the engine may have dropped inputs that it does not read
  for (const TensorSpec& input : signature_of(optimized.proto).inputs)
    arranged.push_back(inputs.at(find_input(signature_, input.name)));
  std::vector<KernelTime> times;
  for (const KernelRecord& record : profile_kernels(optimized, arranged, device)) {
    const onnx::NodeProto& node = optimized.proto.graph().node(static_cast<int>(times.size()));
    times.push_back({node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
                     node.op_type(), record.seconds});
  }
  return times;
}

Tensor OnnxStage::example_input(std::size_t index) const {
  const auto& inputs = model_.proto.graph().input();
  const std::string& name = signature_.inputs.at(index).name;
  return example_value(std::ranges::find(inputs, name, &onnx::ValueInfoProto::name)->type());
}

std::vector<TensorSpec> OnnxStage::weight_specs() const {
  std::vector<TensorSpec> specs;
  for (const onnx::TensorProto& weight : model_.proto.graph().initializer()) {
    if (const DataType type = data_type_of(weight.data_type()); is_numeric(type)) {
      specs.push_back(fixed_spec(weight.name(), type, {weight.dims().begin(), weight.dims().end()}));
    }
  }
  return specs;
}

std::shared_ptr<const StageModel> OnnxStage::with_weights(const std::vector<NamedTensor>& weights) const {
  OnnxModel model = model_;
  replace_weights(model, weights);
  return std::make_shared<OnnxStage>(std::move(model), optimized_);
}

std::shared_ptr<const StageModel> OnnxStage::detached() const {
  OnnxModel model = model_;
  copy_outside_weights(model);
  return std::make_shared<OnnxStage>(std::move(model), optimized_);
}

std::vector<std::unique_ptr<Executor>> OnnxStage::make_executors(const ExecutorRequest& request) const {
  ExecutorRequest on_cpus = request;
  std::erase_if(on_cpus.devices, std::mem_fn(&Device::is_gpu));
  std::vector<std::unique_ptr<Executor>> executors = make_onnx_executors(model_, optimized_, on_cpus);
  std::vector<std::string> inputs;
  for (const std::size_t index : request.inputs) inputs.push_back(signature_.inputs.at(index).name);
  for (std::ptrdiff_t i = 0; i < std::ssize(request.devices); ++i) {
    if (const Device& device = request.devices[i]; device.is_gpu())
      executors.insert(executors.begin() + i, make_cuda_executor(model_, device, request.precision, inputs));
  }
  return executors;
}

StageFiles OnnxStage::save(const std::filesystem::path& folder) const {
  if (optimized_) fail(ErrorCode::kInternal, "a stage that is optimised for one CPU must not be saved");
  StageFiles files{.lib = "lib.onnx", .json = "graph.json", .params = "params"};
  save_onnx_model(model_, folder / files.lib, folder / files.params);
  write_file(folder / files.json, dump(to_json(signature_), 2) + "\n");
  return files;
}

std::string onnx_engine_version() {
  return "ONNX Runtime " + onnx_runtime().version;
}

std::vector<std::string> missing_gpu_libraries() {
  return onnx_runtime().has_cuda_provider ? load_cuda_libraries() : std::vector<std::string>();
}

std::shared_ptr<const StageModel> load_onnx_stage(const StageFiles& files) {
  onnx_runtime();
  OnnxModel model = load_onnx_model(files.lib, files.params);
  release_free_memory();
  with_context(files.lib.string(), [&] { normalize(model); });
  return std::make_shared<OnnxStage>(std::move(model));
}

}  // namespace sluice
