#pragma once

#include "pipeline/pipeline.h"

namespace sluice {

// Whether any value or shape can pass from one row of a batch to another.
struct RowProof {
  std::string objection = "its rows have not been followed";  // names the node or stage; empty if none can
  Signature signature;  // the proof holds for requests in which find_size_conflict finds none with this
};

RowProof prove_independent_rows(const Pipeline& pipeline);

// An input's shape, with a symbol for each dynamic dimension.
Extents symbolic_shape(const TensorSpec& input, Symbols& symbols);

}  // namespace sluice
