#include "engines/onnxruntime/values.h"

#include <algorithm>

#include "formats/onnx/types.h"

namespace sluice {
namespace {

class EngineValue final : public OpaqueValue {
 public:
  EngineValue(Ort::Value value, std::span<const Tensor> sources)
      : sources_(sources.begin(), sources.end()), value_(std::move(value)) {}

  const OrtValue* get() const { return value_; }

  std::vector<NamedTensor> parts() const override {
    const auto part = [&](std::size_t index) {
      return adopt_value(value_.GetValue(static_cast<int>(index), Ort::AllocatorWithDefaultOptions()),
                         sources_);
    };
    switch (value_.GetTypeInfo().GetONNXType()) {
      case ONNX_TYPE_MAP: return {{"keys", part(0)}, {"values", part(1)}};
      case ONNX_TYPE_SEQUENCE: {
        std::vector<NamedTensor> items(value_.GetCount());
        for (std::size_t i = 0; i < items.size(); ++i) items[i] = {std::to_string(i), part(i)};
        return items;
      }
      case ONNX_TYPE_TENSOR: {
        const Tensor raw =
            Tensor::allocate(DataType::kUint8, {static_cast<std::int64_t>(value_.GetTensorSizeInBytes())});
        std::copy_n(static_cast<const std::byte*>(value_.GetTensorRawData()), raw.size(), raw.bytes().data());
        return {{"bytes", raw}};
      }
      default: fail("a sparse tensor cannot be an output; make it dense in the model");
    }
  }

 private:
  std::vector<Tensor> sources_;
  Ort::Value value_;
};

Tensor copy_strings(const Ort::Value& value, Shape shape) {
  Tensor tensor = Tensor::allocate(DataType::kBytes, std::move(shape));
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    tensor.elements<std::string>()[i] = value.GetStringTensorElement(i);
  }
  return tensor;
}

Tensor ones(DataType type, Shape shape) {
  Tensor tensor = Tensor::allocate(type, std::move(shape));
  if (type == DataType::kBytes) {
    std::ranges::fill(tensor.elements<std::string>(), "1");
  } else {
    with_element_type(type,
                      [&]<typename Element>() { std::ranges::fill(tensor.elements<Element>(), Element(1)); });
  }
  return tensor;
}

// Adds the tensors that the value points into to `backing`.
Ort::Value make_example(const onnx::TypeProto& type, std::vector<Tensor>& backing) {
  const auto add = [&](int element_type, Shape shape) {
    return borrow_as_value(backing.emplace_back(ones(data_type_of(element_type), std::move(shape))));
  };
  if (type.has_optional_type()) return make_example(type.optional_type().elem_type(), backing);
  if (type.has_sequence_type()) {
    std::vector<Ort::Value> items;
    items.push_back(make_example(type.sequence_type().elem_type(), backing));
    items.push_back(make_example(type.sequence_type().elem_type(), backing));
    return Ort::Value::CreateSequence(items);
  }
  if (type.has_map_type()) {
    return Ort::Value::CreateMap(add(type.map_type().key_type(), {1}),
                                 add(type.map_type().value_type().tensor_type().elem_type(), {1}));
  }
  Shape shape;
  for (const auto& dim : type.tensor_type().shape().dim()) {
    shape.push_back(dim.has_dim_value() ? dim.dim_value() : 1);
  }
  return add(type.tensor_type().elem_type(), std::move(shape));
}

}  // namespace

Ort::Value borrow_as_value(const Tensor& tensor) {
  static const Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto type = static_cast<ONNXTensorElementDataType>(onnx_element_type_of(tensor.type()));
  const Shape& shape = tensor.shape();
  if (is_numeric(tensor.type())) {
    return Ort::Value::CreateTensor(host, tensor.bytes().data(), tensor.bytes().size(), shape.data(),
                                    shape.size(), type);
  }
  Ort::Value value =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(), type);
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    const std::string& text = tensor.elements<std::string>()[i];  // by length: it may hold zero bytes
    std::ranges::copy(text, value.GetResizedStringTensorElementBuffer(i, text.size()));
  }
  return value;
}

const OrtValue* value_inside(const Tensor& tensor) {
  return dynamic_cast<const EngineValue&>(tensor.opaque()).get();
}

Tensor adopt_value(Ort::Value value, std::span<const Tensor> inputs) {
  if (static_cast<OrtValue*>(value) == nullptr || !value.HasValue()) return {};
  if (!value.IsTensor()) return Tensor(std::make_shared<EngineValue>(std::move(value), inputs));

  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const DataType type = data_type_of(info.GetElementType());
  if (type == DataType::kOpaque) return Tensor(std::make_shared<EngineValue>(std::move(value), inputs));
  Shape shape(info.GetDimensionsCount());
  Ort::ThrowOnError(Ort::GetApi().GetDimensions(info, shape.data(), shape.size()));
  if (type == DataType::kBytes) return copy_strings(value, std::move(shape));

  void* data = value.GetTensorMutableRawData();
  for (const Tensor& input : inputs) {  // an input that is also an output comes back as it is
    if (input.present() && input.data().get() == data) return {type, std::move(shape), input.data()};
  }
  // The buffer returns to its pool from whichever thread reads it last.
  return {type, std::move(shape),
          std::shared_ptr<void>(std::make_shared<Ort::Value>(std::move(value)), data)};
}

Tensor example_value(const onnx::TypeProto& type) {
  std::vector<Tensor> backing;
  Ort::Value value = make_example(type, backing);
  return Tensor(std::make_shared<EngineValue>(std::move(value), backing));
}

}  // namespace sluice
