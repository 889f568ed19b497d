#pragma once

#include "core/stage_model.h"
#include "engines/tvm/format/graph.h"
#include "engines/tvm/library.h"
#include "engines/tvm/weights.h"

namespace sluice::tvm {

Signature signature_of(const Graph& graph, const std::function<bool(const Node& argument)>& is_input);

// A compiled graph, with its library and weights. Its inputs are the arguments that are not weights.
class TvmStage final : public StageModel {
 public:
  // Throws if the library lacks one of the graph's functions, or the kernels for its type of device.
  TvmStage(std::shared_ptr<const Library> library, Graph graph, Weights weights);

  const std::shared_ptr<const Library>& library() const { return library_; }
  const Graph& graph() const { return graph_; }
  const Tensor* weight_of(const Node& node) const;  // null if it is not a weight
  const std::vector<std::size_t>& input_entries() const { return input_entries_; }

  std::vector<std::size_t> all_inputs() const;  // their indices
  std::vector<Tensor> example_inputs() const;

  // Views of the weights, in the graph's order.
  std::vector<Param> params() const;

  void write(const StageFiles& files) const;

  const Signature& signature() const override { return signature_; }
  std::uint64_t weight_bytes() const override;
  std::size_t node_count() const override;
  std::optional<std::string> obstacle_to(Device::Kind kind) const override;
  std::map<std::string, std::size_t> count_kernels() const override;
  std::vector<KernelTime> time_kernels(const std::vector<Tensor>& inputs,
                                       const Device& device) const override;
  Tensor example_input(std::size_t index) const override;
  std::vector<TensorSpec> weight_specs() const override;
  std::shared_ptr<const StageModel> with_weights(const std::vector<NamedTensor>& weights) const override;
  std::vector<std::unique_ptr<Executor>> make_executors(const ExecutorRequest& request) const override;
  StageFiles save(const std::filesystem::path& folder) const override;

 private:
  std::shared_ptr<const Library> library_;
  Graph graph_;
  Weights weights_;
  Signature signature_;
  std::vector<std::size_t> input_entries_;
  bool has_gpu_kernels_ = false;
};

}  // namespace sluice::tvm
