#pragma once

#include <onnx/onnx_pb.h>

// Edits that let ordinary files run and be served anywhere, with the answers that ONNX Runtime gives.
namespace sluice {

// Of the initializers and Constant nodes that have one name, keeps the one that ONNX Runtime uses: the last.
// When it saves a model with external data, it writes each initializer of a body twice.
void remove_repeated_constants(onnx::GraphProto& graph);

// StringNormalizer's default locale is en_US.UTF-8, which containers lack. C.UTF-8 has the same letter cases.
void use_builtin_locale(onnx::GraphProto& graph);

// Classifiers from scikit-learn end in ZipMap, which turns each row of probabilities into a map. This makes
// such outputs the tensors that ZipMap reads. Returns whether there were any.
bool bypass_zip_maps(onnx::GraphProto& graph);

}  // namespace sluice
