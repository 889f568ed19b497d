#include "library/convert.h"

namespace sluice::v1 {

std::vector<NamedTensor> to_internal(const Tensors& tensors) {
  std::vector<NamedTensor> converted;
  converted.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    converted.push_back({name,
                         {to_internal(tensor.type()),
                          {tensor.shape().begin(), tensor.shape().end()},
                          std::const_pointer_cast<void>(tensor.data())}});  // stages never write to inputs
  }
  return converted;
}

Tensors to_public(const std::vector<NamedTensor>& tensors) {
  Tensors converted;
  for (const auto& [name, tensor] : tensors) {
    converted.try_emplace(name, static_cast<DataType>(tensor.type()),
                          Shape(tensor.shape().begin(), tensor.shape().end()), tensor.data());
  }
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

}  // namespace sluice::v1
