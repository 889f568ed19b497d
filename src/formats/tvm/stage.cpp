#include "formats/tvm/stage.h"

#include <algorithm>
#include <numeric>

#include "base/files.h"
#include "base/text.h"

namespace sluice::tvm {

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

TvmStage::TvmStage(std::shared_ptr<const LibraryFile> library, Graph graph, Weights weights)
    : library_(std::move(library)), graph_(std::move(graph)), weights_(std::move(weights)) {
  for (const Node& node : graph_.nodes) {
    if (node.is_kernel() && !library_->has_function(node.function)) {
      fail("the library has no function {}, which the graph calls; give the two files of one build{}",
           quote(node.function), library_->is_wasm() ? ", linked with --export-all" : "");
    }
    if (const std::size_t type = graph_.device_type_of(node); node.is_kernel() && type != kDLCPU) {
      has_gpu_kernels_ = true;
      if (type != static_cast<std::size_t>(library_->device_type())) {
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

std::vector<Tensor> TvmStage::example_inputs() const {
  std::vector<Tensor> inputs;
  for (const TensorSpec& input : signature_.inputs) inputs.push_back(example_of(input));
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

std::shared_ptr<const Model> TvmStage::with_weights(const std::vector<NamedTensor>& weights) const {
  Weights replaced = copy_weights(params_of(weights));
  replaced.insert(weights_.begin(), weights_.end());  // keeps the new ones
  return std::make_shared<TvmStage>(library_, graph_, std::move(replaced));
}

void TvmStage::write(const StageFiles& files) const {
  library_->save(files.lib);
  write_file(files.json, format_graph(graph_));
  write_params_file(files.params, params());
}

StageFiles TvmStage::save(const std::filesystem::path& folder) const {
  StageFiles files{
      .lib = library_->is_wasm() ? "lib.wasm" : "lib.so", .json = "graph.json", .params = "params"};
  write({folder / files.lib, folder / files.json, folder / files.params});
  return files;
}

}  // namespace sluice::tvm
