#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sluice {

// What a search may know about a model, whatever its format.
struct CostGraph {
  struct Node {
    std::string name;
    std::string op;
    double weight_bytes = 0;            // what it occupies on its device
    std::optional<std::int64_t> group;  // nodes of one group share a device
    std::string layer;                  // as the model names it, if it does
  };

  // A tensor that one node writes and others read.
  struct Value {
    std::string name;
    std::size_t producer = 0;
    std::vector<std::size_t> consumers;  // ascending, and not empty
    double bytes = 0;                    // for each sample
    bool fused = false;                  // the engine never stores it, so a cut here would cost a fusion
  };

  std::vector<Node> nodes;  // a cutter lists each after its producers
  std::vector<Value> values;
};

// Makes each set of nodes a group, with all that lies between them, so that no cut passes through it.
void keep_together(CostGraph& graph, const std::vector<std::vector<std::size_t>>& sets);

// The stage of each node, from 0. A node's stage is never below its producers'.
using Assignment = std::vector<std::size_t>;

// What crosses a cut between the first nodes and the rest.
struct Boundary {
  double time_before = 0;
  double weight_bytes_before = 0;
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  std::int64_t fused_tensors = 0;
};

struct CutPoint {
  std::string tensor;
  std::string op;
  std::string layer;  // of the last node before it that names one
  Boundary boundary;
};

// The cuts that keep every fusion and that one tensor's name describes: all before them is its ancestry.
// The nodes must be in order, and `times` has one for each.
std::vector<CutPoint> good_cut_points(const CostGraph& graph, const std::vector<double>& times);

}  // namespace sluice
