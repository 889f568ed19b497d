#pragma once

#include <string>
#include <vector>

#include "formats/tvm/element_type.h"
#include "tensor/tensor.h"

namespace sluice::tvm {

// One output of one node.
struct Entry {
  DLDataType type{};
  Shape shape;
  std::size_t device_type = kDLCPU;
  std::size_t node = 0;
  std::size_t stored_id = 0;  // the storage id in the file that it came from

  std::size_t bytes() const { return element_count(shape) * size_of(data_type_of(type)); }
};

struct Node {
  std::string name;
  std::string function;             // empty for an argument: an input or a weight
  std::vector<std::size_t> inputs;  // entries of earlier nodes
  std::vector<std::size_t> outputs;
  bool flatten = false;  // the function takes every tensor as one-dimensional

  bool is_argument() const { return function.empty(); }
  bool is_view() const { return function == "__nop"; }  // its output is its input, in another shape
  bool is_copy() const { return function == "__copy"; }
  bool is_kernel() const { return !is_argument() && !is_view() && !is_copy(); }
};

// A compiled graph. Its nodes run in order, and its arguments have distinct names.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Entry> entries;
  std::vector<std::size_t> heads;  // the entries that are its outputs

  std::size_t device_type_of(const Node& node) const { return entries[node.outputs.front()].device_type; }

  // Appends a node, with new entries like `outputs`.
  const Node& add(Node node, std::vector<Entry> outputs);
};

// The nodes, other than arguments, that must run to give these entries. Ascending.
std::vector<std::size_t> calls_needed_for(const Graph& graph, const std::vector<std::size_t>& entries);

// Reads TVM's graph JSON, and checks every reference in it. Entries that name no device are on `device_type`.
Graph parse_graph(std::string_view json, std::size_t device_type = kDLCPU);

// Graph JSON that TVM runs, with storage planned afresh.
std::string format_graph(const Graph& graph);

}  // namespace sluice::tvm
