#include "api/convert.h"

#include <algorithm>

namespace sluice::v1 {

namespace {

// Stages never write to their inputs.
sluice::Tensor borrow(const Tensor& tensor) {
  return {to_internal(tensor.type()),
          {tensor.shape().begin(), tensor.shape().end()},
          std::const_pointer_cast<void>(tensor.data())};
}

void add_public(Tensors& tensors, const std::string& name, const sluice::Tensor& tensor) {
  tensors.try_emplace(name, static_cast<DataType>(tensor.type()),
                      Shape(tensor.shape().begin(), tensor.shape().end()), tensor.data());
}

}  // namespace

std::vector<NamedTensor> to_internal(const Tensors& tensors) {
  std::vector<NamedTensor> converted;
  converted.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) converted.push_back({name, borrow(tensor)});
  return converted;
}

std::vector<sluice::Tensor> to_internal(const Signature& signature, const Tensors& inputs) {
  std::vector<sluice::Tensor> arranged(signature.inputs.size());
  for (const auto& [name, tensor] : inputs) place_input(signature, name, borrow(tensor), arranged);
  check_all_given(signature, arranged);
  return arranged;
}

Tensors to_public(const std::vector<NamedTensor>& tensors) {
  Tensors converted;
  for (const auto& [name, tensor] : tensors) add_public(converted, name, tensor);
  return converted;
}

Tensors to_public(const Signature& signature, const std::vector<sluice::Tensor>& outputs) {
  const auto is_plain = [](const sluice::Tensor& output) {
    return output.present() && output.type() != sluice::DataType::kOpaque;
  };
  if (!std::ranges::all_of(outputs, is_plain)) return to_public(name_outputs(signature, outputs));
  Tensors converted;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    add_public(converted, signature.outputs[i].name, outputs[i]);
  return converted;
}

std::vector<TensorInfo> to_public(const std::vector<TensorSpec>& specs) {
  std::vector<TensorInfo> converted;
  for (const TensorSpec& spec : specs) {
    TensorInfo& info =
        converted.emplace_back(spec.name, static_cast<DataType>(spec.type), std::nullopt, spec.optional);
    if (!spec.dims) continue;
    Shape& shape = info.shape.emplace();
    for (const Dim& dim : *spec.dims) shape.push_back(dim.size);
  }
  return converted;
}

Error to_public(const std::exception& error) {
  if (const auto* already = dynamic_cast<const Error*>(&error)) return *already;
  using Own = sluice::ErrorCode;
  switch (code_of(error)) {
    case Own::kTooLarge: return Error(error.what(), ErrorCode::kTooLarge);
    case Own::kOverloaded:
    case Own::kUnavailable: return Error(error.what(), ErrorCode::kUnavailable);
    case Own::kDeadline: return Error(error.what(), ErrorCode::kDeadline);
    case Own::kCancelled: return Error(error.what(), ErrorCode::kCancelled);
    case Own::kInternal: return Error(error.what(), ErrorCode::kInternal);
    default: return Error(error.what(), ErrorCode::kInvalid);
  }
}

}  // namespace sluice::v1
