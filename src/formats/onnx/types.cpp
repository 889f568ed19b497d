#include "formats/onnx/types.h"

#include <algorithm>
#include <array>

#include "formats/onnx/graph.h"

namespace sluice {
namespace {

using onnx::TensorProto;

// In the order of DataType.
constexpr std::array kElementTypes{
    TensorProto::BOOL,     TensorProto::UINT8, TensorProto::UINT16, TensorProto::UINT32, TensorProto::UINT64,
    TensorProto::INT8,     TensorProto::INT16, TensorProto::INT32,  TensorProto::INT64,  TensorProto::FLOAT16,
    TensorProto::BFLOAT16, TensorProto::FLOAT, TensorProto::DOUBLE, TensorProto::STRING};
static_assert(kElementTypes.size() == static_cast<std::size_t>(DataType::kOpaque));

std::size_t bits_of(int element_type) {
  switch (element_type) {
    case TensorProto::STRING: return 0;
    case TensorProto::INT2:
    case TensorProto::UINT2: return 2;
    case TensorProto::INT4:
    case TensorProto::UINT4:
    case TensorProto::FLOAT4E2M1: return 4;
    case TensorProto::COMPLEX64: return 64;
    case TensorProto::COMPLEX128: return 128;
    default: break;
  }
  const DataType type = data_type_of(element_type);
  return type == DataType::kOpaque ? 8 : 8 * size_of(type);  // the rest are 8-bit floats
}

}  // namespace

DataType data_type_of(int onnx_element_type) {
  return static_cast<DataType>(std::ranges::find(kElementTypes, onnx_element_type) - kElementTypes.begin());
}

int onnx_element_type_of(DataType type) {
  return kElementTypes.at(static_cast<std::size_t>(type));
}

std::uint64_t raw_size_of(const TensorProto& tensor) {
  const std::size_t count = element_count({tensor.dims().begin(), tensor.dims().end()});
  return ((count * bits_of(tensor.data_type())) + 7) / 8;
}

TensorSpec spec_of(const onnx::ValueInfoProto& value) {
  const bool optional = value.type().has_optional_type();
  const onnx::TypeProto& type = optional ? value.type().optional_type().elem_type() : value.type();
  TensorSpec spec{
      .name = value.name(), .type = data_type_of(type.tensor_type().elem_type()), .optional = optional};
  if (spec.type == DataType::kOpaque || !type.tensor_type().has_shape()) return spec;
  spec.dims.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    spec.dims->push_back({fixed ? dim.dim_value() : Dim::kDynamic, dim.dim_param()});
  }
  return spec;
}

Signature signature_of(const onnx::ModelProto& model) {
  Signature signature;
  const NameSet initializers = initializer_names(model.graph());
  for (const onnx::ValueInfoProto& input : model.graph().input()) {
    const bool has_default = initializers.contains(input.name());
    if (has_default && model.ir_version() < kIrWithOverridableInitializers) continue;
    signature.inputs.emplace_back(spec_of(input)).optional |= has_default;
  }
  for (const onnx::ValueInfoProto& output : model.graph().output()) {
    signature.outputs.push_back(spec_of(output));
  }
  return signature;
}

}  // namespace sluice
