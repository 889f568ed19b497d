#pragma once

#include "formats/onnx/split.h"
#include "tensor/tensor.h"

namespace sluice {

// The types that follow from the model's inputs alone. What it declares of other tensors is ignored: a stale
// declaration is harmless inside a model, but would be enforced on a stage's input. For the same reason,
// whatever a run on `sample` contradicts is dropped, since inference is wrong for some operators. With
// `piece_bytes`, no more weights than that are loaded at a time.
TypesByName infer_types(const OnnxModel& model, const std::vector<std::string>& tensors,
                        const std::vector<NamedTensor>* sample = nullptr, std::uint64_t piece_bytes = 0);

// The same with no sample, and without loading the weights. It has only the sizes that Sluice can prove.
TypesByName infer_certain_types(const OnnxModel& model, const std::vector<std::string>& tensors);

}  // namespace sluice
