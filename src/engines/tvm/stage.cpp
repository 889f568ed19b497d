#include "engines/tvm/stage.h"

#include <algorithm>
#include <numeric>

#include "core/files.h"
#include "core/text.h"
#include "engines/tvm/call_times.h"
#include "engines/tvm/executor.h"
#include "engines/tvm/gpu_graph.h"

namespace sluice::tvm {
namespace {

std::string_view target_of(std::size_t device_type) {
  if (device_type == kDLCPU) return "llvm";
  return device_type == kDLCUDA ? "cuda" : "opencl";
}

}  // namespace

Signature signature_of(const Graph& graph, const std::function<bool(const Node& argument)>& is_input) {
  const auto spec_of = [&](std::string name, std::size_t entry) {
    return fixed_spec(std::move(name), data_type_of(graph.entries[entry].type), graph.entries[entry].shape);
  };
  Signature signature;
  for (const Node& node : graph.nodes) {
    if (node.is_argument() && is_input(node))
      signature.inputs.emplace_back(spec_of(node.name, node.outputs[0])).trusted = true;
  }
  for (const std::size_t head : graph.heads)
    signature.outputs.push_back(spec_of(output_name(signature.outputs.size()), head));
  return signature;
}

TvmStage::TvmStage(std::shared_ptr<const Library> library, Graph graph, Weights weights)
    : library_(std::move(library)), graph_(std::move(graph)), weights_(std::move(weights)) {
  for (const Node& node : graph_.nodes) {
    if (node.is_kernel() && library_->find(node.function) == nullptr) {
      fail("the library has no function {}, which the graph calls; give the two files of one build",
           quote(node.function));
    }
    if (const std::size_t type = graph_.device_type_of(node); node.is_kernel() && type != kDLCPU) {
      has_gpu_kernels_ = true;
      if (type != static_cast<std::size_t>(library_->device_kernels()->device_type())) {
        fail(
            "node {} is for a device of type {}, but the library has no kernels for one; give the two files "
            "of one build, "
            "for llvm, cuda or opencl",
            quote(node.name), type);
      }
    }
    if (node.is_argument() && weight_of(node) == nullptr) input_entries_.push_back(node.outputs[0]);
  }
  signature_ = signature_of(graph_, [&](const Node& node) { return weight_of(node) == nullptr; });
}

const Tensor* TvmStage::weight_of(const Node& node) const {
  const auto found = node.is_argument() ? weights_.find(node.name) : weights_.end();
  return found != weights_.end() ? &found->second : nullptr;
}

std::vector<Param> TvmStage::params() const {
  std::vector<Param> params;
  for (const Node& node : graph_.nodes) {
    if (const Tensor* weight = weight_of(node)) {
      params.push_back(
          {node.name, graph_.entries[node.outputs[0]].type, weight->shape(), as_text(weight->bytes())});
    }
  }
  return params;
}

std::uint64_t TvmStage::weight_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [name, weight] : weights_) bytes += weight.bytes().size();
  return bytes;
}

std::size_t TvmStage::node_count() const {
  return graph_.nodes.size() - std::ranges::count_if(graph_.nodes, &Node::is_argument);
}

std::optional<std::string> TvmStage::obstacle_to(Device::Kind kind) const {
  const std::string_view target = target_of(library_->device_kernels()->device_type());
  if (kind == Device::Kind::kCpu ? !has_gpu_kernels_ : name_of(kind) == target) return std::nullopt;
  return fmt::format("it was compiled for {}; place it on {}, or compile it for {}", target,
                     has_gpu_kernels_ ? fmt::format("{}:N", target) : "a CPU",
                     kind == Device::Kind::kCpu ? "llvm" : name_of(kind));
}

std::map<std::string, std::size_t> TvmStage::count_kernels() const {
  std::map<std::string, std::size_t> counts;
  for (const Node& node : graph_.nodes) {
    if (node.is_kernel() || node.is_copy()) ++counts[node.function];
  }
  return counts;
}

std::vector<KernelTime> TvmStage::time_kernels(const std::vector<Tensor>& inputs,
                                               const Device& device) const {
  const std::vector<double> seconds = time_calls(*this, inputs, device);
  std::vector<KernelTime> times;
  for (const std::size_t node : calls_needed_for(graph_, graph_.heads)) {
    times.push_back({graph_.nodes[node].name, graph_.nodes[node].function, seconds[node]});
  }
  return times;
}

Tensor TvmStage::example_input(std::size_t index) const {
  return example_of(signature_.inputs.at(index));
}

std::vector<Tensor> TvmStage::example_inputs() const {
  std::vector<Tensor> inputs;
  while (inputs.size() < input_entries_.size()) inputs.push_back(example_input(inputs.size()));
  return inputs;
}

std::vector<std::size_t> TvmStage::all_inputs() const {
  std::vector<std::size_t> indices(input_entries_.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::vector<TensorSpec> TvmStage::weight_specs() const {
  std::vector<TensorSpec> specs;
  for (const auto& [name, weight] : weights_)
    specs.push_back(fixed_spec(name, weight.type(), weight.shape()));
  return specs;
}

std::shared_ptr<const StageModel> TvmStage::with_weights(const std::vector<NamedTensor>& weights) const {
  Weights replaced = copy_weights(params_of(weights));
  replaced.insert(weights_.begin(), weights_.end());  // keeps the new ones
  return std::make_shared<TvmStage>(library_, graph_, std::move(replaced));
}

std::vector<std::unique_ptr<Executor>> TvmStage::make_executors(const ExecutorRequest& request) const {
  std::vector<std::unique_ptr<Executor>> executors;
  for (const Device& device : request.devices) {
    if (device.is_gpu()) {
      executors.push_back(make_gpu_executor(*this, request.inputs, device));
    } else {
      executors.push_back(std::make_unique<GraphExecutor>(
          *this, request.inputs, ThreadTeam::Options{.cpus = device.cpus(), .spin = !request.cores_shared}));
    }
  }
  return executors;
}

void TvmStage::write(const StageFiles& files) const {
  library_->save(files.lib);
  write_file(files.json, format_graph(graph_));
  write_params_file(files.params, params());
}

StageFiles TvmStage::save(const std::filesystem::path& folder) const {
  StageFiles files{.lib = "lib.so", .json = "graph.json", .params = "params"};
  write({folder / files.lib, folder / files.json, folder / files.params});
  return files;
}

}  // namespace sluice::tvm
