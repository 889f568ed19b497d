#pragma once

#include <onnx/onnx_pb.h>

#include <set>
#include <span>
#include <unordered_map>

#include "base/error.h"
#include "pipeline/symbolic.h"

// Follows the rows of a batch through ONNX's operators. An operator without a rule is taken to mix them.
namespace sluice::rows {

inline constexpr std::int64_t kMostElements = 64;

// A node, as its operator's rule sees it. Where rows may mix, these methods and the rules throw an Error
// whose text follows the node's name.
class Node {
 public:
  // An input that is left out is null.
  Node(const onnx::NodeProto& proto, std::vector<const SymbolicTensor*> inputs, std::int64_t opset,
       Symbols& symbols)
      : proto_(proto), inputs_(std::move(inputs)), opset_(opset), symbols_(symbols) {}

  const onnx::NodeProto& proto() const { return proto_; }
  const std::string& op() const { return proto_.op_type(); }
  std::int64_t opset() const { return opset_; }
  Symbols& symbols() const { return symbols_; }

  std::size_t input_count() const { return inputs_.size(); }
  bool has(std::size_t input) const { return input < inputs_.size() && inputs_[input] != nullptr; }
  const SymbolicTensor& in(std::size_t input) const;
  const Extents& shape(std::size_t input) const;
  // Just the layout of an input: its shape and the order of its rows.
  SymbolicTensor like(std::size_t input) const { return {shape(input), in(input).outer}; }

  // The elements of an input that states sizes. They may count rows: the rule answers for that.
  Extents sizes(std::size_t input);
  // Says that the outputs' values do not depend on this input's.
  void ignore_values(std::size_t input) { ignored_.insert(input); }
  // Why the other inputs' values depend on the batch. Empty if they do not.
  std::string mixed_input() const;

  std::int64_t number(std::string_view attribute, std::int64_t otherwise) const;
  std::string text(std::string_view attribute) const;
  // A list that some opsets have as an attribute, and others as this input. Nothing if it is left out.
  std::optional<std::vector<std::int64_t>> numbers(std::string_view attribute,
                                                   std::optional<std::size_t> input = {}) const;

  // Requires that this input and all later ones are the same for every row.
  void require_uniform_from(std::size_t first) const;
  // Requires that these inputs, where given, have the same rows on this axis, and that all others are
  // uniform.
  void require_rows_on(std::size_t axis, std::initializer_list<std::size_t> inputs = {0}) const;

 private:
  const onnx::NodeProto& proto_;
  std::vector<const SymbolicTensor*> inputs_;
  std::int64_t opset_;
  Symbols& symbols_;
  std::set<std::size_t> ignored_;
};

// The values of a constant that is a short list of integers.
std::optional<Extents> elements_of(const onnx::TensorProto& tensor);

// Counts a negative axis from the end.
std::size_t axis_in(std::size_t rank, std::int64_t axis);
const Extent& dimension(const Extents& shape, std::int64_t axis);
Extent product_of(std::span<const Extent> extents);

// Throws if the tensor's rows lie on an axis from `first` to before `last`.
void require_no_rows(const SymbolicTensor& tensor, std::size_t first, std::size_t last);
// The layout that results from broadcasting two tensors.
SymbolicTensor broadcast(const SymbolicTensor& first, const SymbolicTensor& second, Symbols& symbols);

// A rule describes its node's first outputs. Any others are taken to be mixed.
using Outputs = std::vector<SymbolicTensor>;
using Rule = Outputs (*)(Node&);
using Rules = std::unordered_map<std::string_view, Rule>;

// `operators` are names with spaces between them.
void add_rule(Rules& rules, std::string_view operators, Rule rule);
void add_elementwise_rules(Rules& rules);
void add_layout_rules(Rules& rules);
void add_indexing_rules(Rules& rules);
void add_layer_rules(Rules& rules);

}  // namespace sluice::rows
