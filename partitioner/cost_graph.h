#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice {

// What a search may know about a model, whatever its format.
struct CostGraph {
  struct Node {
    std::string op;
    double seconds = 0;  // on one core
  };

  // A tensor that one node writes and others read.
  struct Value {
    std::string name;
    std::size_t producer = 0;
    std::vector<std::size_t> consumers;  // ascending, and not empty
    std::uint64_t bytes = 0;
    bool fused = false;  // the engine never stores it, so a cut here would cost a fusion
  };

  std::vector<Node> nodes;  // each after its producers
  std::vector<Value> values;

  double total_seconds() const;
};

// The stage of each node, from 0. A node's stage is never below its producers'.
using Assignment = std::vector<std::size_t>;

// What crosses a cut between the first nodes and the rest.
struct Boundary {
  double seconds_before = 0;
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  std::int64_t fused_tensors = 0;
};

// Element i is for the cut after i nodes, from none to all.
std::vector<Boundary> boundaries_of(const CostGraph& graph);

struct CutPoint {
  std::string tensor;
  std::string op;
  Boundary boundary;
};

// The cuts that keep every fusion and that one tensor's name describes: all before them is its ancestry.
std::vector<CutPoint> good_cut_points(const CostGraph& graph);

}  // namespace sluice
