#pragma once

#include "formats/format.h"
#include "formats/tvm/graph.h"
#include "formats/tvm/library_file.h"
#include "formats/tvm/weights.h"

namespace sluice::tvm {

// A library or an archive, or a folder that holds one. The library may hold the graph and params as well.
const Format& module_format();

Signature signature_of(const Graph& graph, const std::function<bool(const Node& argument)>& is_input);

// A compiled graph, with its library and weights. Its inputs are the arguments that are not weights.
class TvmStage final : public Model {
 public:
  // Throws if the library lacks one of the graph's functions, or the kernels for its type of device.
  TvmStage(std::shared_ptr<const LibraryFile> library, Graph graph, Weights weights);

  const std::shared_ptr<const LibraryFile>& library() const { return library_; }
  const Graph& graph() const { return graph_; }
  const Weights& weights() const { return weights_; }
  bool has_gpu_kernels() const { return has_gpu_kernels_; }
  const Tensor* weight_of(const Node& node) const;  // null if it is not a weight
  const std::vector<std::size_t>& input_entries() const { return input_entries_; }

  std::vector<std::size_t> all_inputs() const;  // the index of every input
  std::vector<Tensor> example_inputs() const;

  // Views of the weights, in the graph's order.
  std::vector<Param> params() const;

  void write(const StageFiles& files) const;

  const Format& format() const override { return module_format(); }
  const Signature& signature() const override { return signature_; }
  std::uint64_t weight_bytes() const override;
  std::size_t node_count() const override;
  std::vector<TensorSpec> weight_specs() const override;
  std::shared_ptr<const Model> with_weights(const std::vector<NamedTensor>& weights) const override;
  StageFiles save(const std::filesystem::path& folder) const override;

 private:
  std::shared_ptr<const LibraryFile> library_;
  Graph graph_;
  Weights weights_;
  Signature signature_;
  std::vector<std::size_t> input_entries_;
  bool has_gpu_kernels_ = false;
};

}  // namespace sluice::tvm
