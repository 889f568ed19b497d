#pragma once

#include <set>

#include "formats/onnx/graph.h"
#include "formats/onnx/model.h"

namespace sluice {

// A model's nodes, divided into those that belong to one stage and those that every reader's stage gets a
// copy of: nodes that only make constants, and DequantizeLinear, so that cuts fall on the integer tensor.
class SplitGraph {
 public:
  // If the nodes that work out shapes are copied too, each stage knows its sizes from its inputs' alone.
  enum class Shapes : std::uint8_t { kCross, kCopied };

  explicit SplitGraph(OnnxModel model, Shapes shapes = Shapes::kCross);  // its nodes must be sorted and live
  SplitGraph(const SplitGraph&) = delete;
  SplitGraph& operator=(const SplitGraph&) = delete;

  const OnnxModel& model() const { return model_; }
  const GraphIndex& index() const { return index_; }

  bool copied(int node) const { return copied_[node]; }
  std::size_t uncopied_count() const;

  // The tensors from uncopied nodes that this one reads, directly or through copied nodes.
  std::vector<std::string> streamed_reads(int node) const;

  // Whether a random operator contributes to the tensor.
  bool is_random(const std::string& tensor) const;

  // The outputs that depend on a computed float having been quantised, ranked, compared or made an integer. A
  // difference in that float's last bit can change them by any amount.
  std::set<std::string> discontinuous_outputs() const;

 private:
  OnnxModel model_;
  GraphIndex index_;
  std::vector<bool> constant_;
  std::vector<bool> copied_;
  std::vector<bool> random_;
};

}  // namespace sluice
