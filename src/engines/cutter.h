#pragma once

#include <set>

#include "partitioner/search/cost_graph.h"
#include "pipeline/state.h"

namespace sluice {

struct Measurement {
  CostGraph graph;
  std::vector<double> seconds;  // by node
};

// Measures and cuts one model. Each engine has its own. The stages that it makes have no devices.
class Cutter {
 public:
  virtual ~Cutter() = default;

  // No cut parts a state's readers from each other, or from its writer. Call this first.
  void keep_whole(StateNames state) { state_ = std::move(state); }

  // The graph has at least `least_nodes` nodes if the model does.
  virtual Measurement measure(std::size_t least_nodes, const Device& device) = 0;

  // The times of that graph's nodes on another device, or for another request.
  virtual std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                         const Device& device) const = 0;

  // The assignment is of the nodes of the graph that `measure` returned last.
  virtual Pipeline cut(const Assignment& assignment) const = 0;

  // One stage for each tensor, with what it depends on and no earlier stage has, and one for the rest.
  virtual Pipeline cut_after(const std::vector<std::string>& tensors) const = 0;

  // For a model that was compiled for a CPU and a GPU together: the stages that each have one of the two.
  virtual std::optional<Pipeline> cut_between_devices() const { return std::nullopt; }

  // The outputs that differ from run to run.
  virtual std::set<std::string> random_outputs() const = 0;

  // The outputs that a difference in rounding can change by any amount, such as those after a TopK.
  virtual std::set<std::string> discontinuous_outputs() const { return {}; }

 protected:
  const StateNames& state() const { return state_; }

 private:
  StateNames state_;
};

// What every cutter says of a bad cut by hand.
[[noreturn]] void refuse_unknown_cut(const std::string& tensor, const std::vector<std::string>& known);
void require_nodes_on_both_sides(const std::string& tensor, std::size_t before, std::size_t after);

}  // namespace sluice
