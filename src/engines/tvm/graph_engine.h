#pragma once

#include <functional>

#include "engines/engine.h"
#include "formats/tvm/stage.h"

namespace sluice::tvm {

// Is given each of a run's calls, and must make it.
using CallObserver = std::function<void(std::size_t node, const std::function<void()>& call)>;

// What is the same for every engine that runs a TVM graph, once it can time the graph's calls.
class GraphEngine : public Engine {
 public:
  // The typical seconds of each of the graph's nodes. The inputs are in the signature's order.
  virtual std::vector<double> time_calls(const TvmStage& stage, const std::vector<Tensor>& inputs,
                                         const Device& device) const = 0;

  const Format& format() const final { return module_format(); }
  std::map<std::string, std::size_t> count_kernels(const Model& model) const final;
  std::vector<KernelTime> time_kernels(const Model& model, const std::vector<Tensor>& inputs,
                                       const Device& device) const final;
  bool can_cut() const final { return true; }
  std::unique_ptr<Cutter> make_cutter(const Model& model, const std::vector<NamedTensor>& sample,
                                      CutFor use) const final;
};

// `time_calls` for a graph that `run` runs once, on a thread that is pinned to the device.
std::vector<double> time_calls_on_cpus(const Graph& graph, const Device& device,
                                       const std::function<void(const CallObserver&)>& run);

}  // namespace sluice::tvm
