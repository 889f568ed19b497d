#include "tensor/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "base/text.h"

namespace sluice {

std::size_t element_count(const Shape& shape) {
  constexpr std::size_t kMostElements = std::size_t{1} << 48U;  // any byte count then fits 64 bits
  std::size_t product = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative dimension", format_shape(shape));
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, size, &product) || product > kMostElements) {
      fail("shape {} has too many elements", format_shape(shape));
    }
  }
  return empty ? 0 : product;
}

std::string format_shape(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  if (trim(text).empty()) return shape;
  std::string spelled = lower_case(text);
  std::ranges::replace(spelled, ',', 'x');
  for (const std::string_view part : split(spelled, 'x')) {
    const auto size = parse_number<std::int64_t>(trim(part));
    if (!size || *size < 0) fail("{} is not a shape; write it like 1x3x224x224", quote(text));
    shape.push_back(*size);
  }
  return shape;
}

Tensor::Tensor(DataType type, Shape shape, std::shared_ptr<void> data)
    : data_(std::move(data)),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      type_(type),
      present_(true) {}

Tensor::Tensor(std::shared_ptr<OpaqueValue> value) : Tensor(DataType::kOpaque, {}, std::move(value)) {}

Tensor Tensor::allocate(DataType type, Shape shape, BufferPool& pool) {
  const std::size_t count = element_count(shape);
  if (type == DataType::kBytes) {
    const auto strings = std::make_shared<std::vector<std::string>>(count);
    return {type, std::move(shape), std::shared_ptr<void>(strings, strings->data())};
  }
  return {type, std::move(shape), pool.acquire(count * size_of(type))};
}

Tensor Tensor::on_gpu(DataType type, Shape shape, std::shared_ptr<gpu::Buffer> buffer,
                      std::shared_ptr<void> host) {
  Tensor tensor(type, std::move(shape), std::move(host));
  tensor.gpu_buffer_ = std::move(buffer);
  return tensor;
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::allocate(tensor.type(), tensor.shape());
  std::ranges::copy(tensor.bytes(), copy.bytes().begin());
  return copy;
}

std::uint64_t payload_bytes(const Tensor& tensor) {
  if (!tensor.present() || tensor.type() == DataType::kOpaque) return 0;
  if (tensor.type() != DataType::kBytes) return tensor.byte_count();
  std::uint64_t bytes = 0;
  for (const std::string& text : tensor.elements<std::string>()) bytes += text.size();
  return bytes;
}

std::vector<NamedTensor> flatten(const NamedTensor& value) {
  if (!value.tensor.present()) return {};
  if (value.tensor.type() != DataType::kOpaque) return {value};
  std::vector<NamedTensor> leaves;
  for (const NamedTensor& part : value.tensor.opaque().parts()) {
    std::ranges::move(flatten({value.name + "/" + part.name, part.tensor}), std::back_inserter(leaves));
  }
  return leaves;
}

}  // namespace sluice
