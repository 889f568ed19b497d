#pragma once

#include <set>

#include "partitioner/search/cost_graph.h"
#include "pipeline/state.h"

namespace sluice {

// Who may run the stages. Only for its own engine on cores may a model be optimised before it is cut.
enum class CutFor : std::uint8_t { kOwnEngine, kGpus, kOtherEngines };

struct Measurement {
  CostGraph graph;
  std::vector<double> seconds;  // by node
};

// Measures and cuts one model. Each engine has its own. The stages that it makes have no devices.
class Cutter {
 public:
  virtual ~Cutter() = default;

  // No cut parts a state's readers from each other, or from its writer. `bytes` has the room that each needs,
  // by its input. Call these two first.
  void keep_whole(StateNames state, std::map<std::string, double> bytes) {
    state_ = std::move(state);
    state_bytes_ = std::move(bytes);
  }
  // As in Pipeline.
  void work_in_pieces(std::uint64_t bytes) { piece_bytes_ = bytes; }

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
  std::uint64_t piece_bytes() const { return piece_bytes_; }

  // `nodes` has those that read or write each state, in order.
  void add_state(CostGraph& graph, const std::vector<std::vector<std::size_t>>& nodes) const;

 private:
  StateNames state_;
  std::map<std::string, double> state_bytes_;
  std::uint64_t piece_bytes_ = 0;
};

// What every cutter says of a bad cut by hand.
[[noreturn]] void refuse_unknown_cut(const std::string& tensor, const std::vector<std::string>& known);
void require_nodes_on_both_sides(const std::string& tensor, std::size_t before, std::size_t after);

// The first numbered part of a name: "layers.3" for "/model/layers.3/mlp/MatMul". Empty if it has none.
std::string layer_in(std::string_view name);

}  // namespace sluice
