#pragma once

#include "formats/onnx/split.h"
#include "tensor/tensor.h"

namespace sluice {

// The types that follow from the model's inputs alone. What it declares of other tensors is ignored: a stale
// declaration is harmless inside a model, but would be enforced on a stage's input. For the same reason,
// whatever a run on `sample` contradicts is dropped, since inference is wrong for some operators.
TypesByName infer_types(const OnnxModel& model, const std::vector<std::string>& tensors,
                        const std::vector<NamedTensor>* sample = nullptr);

}  // namespace sluice
