#pragma once

#include "sluice/v1/pipeline.h"
#include "tensor/signature.h"

// Between the public types and Sluice's own, which are free to change.
namespace sluice::v1 {

inline sluice::DataType to_internal(DataType type) {
  static_assert(static_cast<int>(DataType::kOther) == static_cast<int>(sluice::DataType::kOpaque));
  return static_cast<sluice::DataType>(type);
}

std::vector<NamedTensor> to_internal(const Tensors& tensors);
std::vector<sluice::Tensor> to_internal(const Signature& signature, const Tensors& inputs);  // checks them

Tensors to_public(const std::vector<NamedTensor>& tensors);
Tensors to_public(const Signature& signature, const std::vector<sluice::Tensor>& outputs);
std::vector<TensorInfo> to_public(const std::vector<TensorSpec>& specs);

Error to_public(const std::exception& error);

// Calls `function`, and makes whatever it throws a public Error.
template <typename Function>
decltype(auto) at_boundary(const Function& function) {
  try {
    return function();
  } catch (const std::exception& error) {
    throw to_public(error);
  }
}

}  // namespace sluice::v1
