#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

// Walks over ONNX graphs that see into the bodies of If, Loop and Scan.
namespace sluice {

using NameSet = std::unordered_set<std::string>;

// Before this IR version, every initializer is also listed as an input and still is a constant.
inline constexpr std::int64_t kIrWithOverridableInitializers = 4;

// Visits `node`, and the nodes of its bodies at any depth.
void for_each_nested_node(const onnx::NodeProto& node,
                          const std::function<void(const onnx::NodeProto&)>& visit);

// Whether `holds` is true of `outer`, or of a node of its bodies at any depth.
bool any_nested(const onnx::NodeProto& outer, const std::function<bool(const onnx::NodeProto&)>& holds);

// Visits `graph`, and the bodies in it at any depth.
void for_each_graph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& visit);

// Visits every tensor: initializers and attributes, in bodies and functions too. `movable` is false for
// those that ONNX Runtime needs inside the model file.
void for_each_tensor(onnx::ModelProto& model,
                     const std::function<void(onnx::TensorProto&, bool movable)>& visit);

// What a node reads: its listed inputs and the outer names that its bodies use. Each once, none empty.
std::vector<std::string> reads_of(const onnx::NodeProto& node);

// The names of both dense and sparse initializers.
NameSet initializer_names(const onnx::GraphProto& graph);

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name);

// These match every form of an operator, such as ConvTranspose, FusedMatMul and MultiHeadAttention.
bool multiplies_matrices(const onnx::NodeProto& node);
bool is_convolution(const onnx::NodeProto& node);
bool has_convolution(const onnx::GraphProto& graph);

// Removes the elements of a repeated field that match.
template <typename Field, typename Predicate>
void erase_from(Field& field, const Predicate& matches) {
  field.erase(std::remove_if(field.begin(), field.end(), matches), field.end());
}

// Who writes and who reads each tensor. Nodes are known by their position in the graph.
class GraphIndex {
 public:
  static constexpr int kNoNode = -1;

  explicit GraphIndex(const onnx::GraphProto& graph);  // the graph must outlive this, unchanged

  const onnx::GraphProto& graph() const { return graph_; }
  const std::vector<std::string>& reads(int node) const { return reads_[node]; }
  int producer(const std::string& tensor) const;
  const std::vector<int>& consumers(const std::string& tensor) const;

  // The nodes that `tensors` depend on, each after its producers and as late as a depth-first walk can put
  // it, which keeps few tensors alive. Producers of `adjacent` tensors come last before their consumer.
  // Throws on a cycle.
  std::vector<int> ancestors(const std::vector<std::string>& tensors, const NameSet& adjacent = {}) const;

  // The ancestors of the graph's outputs.
  std::vector<int> live_nodes(const NameSet& adjacent = {}) const;

 private:
  const onnx::GraphProto& graph_;
  std::vector<std::vector<std::string>> reads_;
  std::unordered_map<std::string, int> producers_;
  std::unordered_map<std::string, std::vector<int>> consumers_;
};

// Drops the nodes that no output needs, and sorts the rest if they are out of order.
void remove_dead_nodes(onnx::GraphProto& graph);

// Gives old IR versions the input listing that they demand for each initializer.
void list_initializers_if_required(onnx::ModelProto& model);

}  // namespace sluice
