#include "protocol/messages.h"

#include <google/protobuf/io/coded_stream.h>

#include "base/text.h"

namespace sluice {
namespace {

template <typename Element, typename Field>
Tensor copy_contents(const Field& field, DataType type, const Shape& shape) {
  if (std::cmp_not_equal(field.size(), element_count(shape))) {
    fail("its shape {} needs {}, but its contents have {}", format_shape(shape),
         count_of(element_count(shape), "element"), field.size());
  }
  Tensor tensor = Tensor::allocate(type, shape);
  auto out = tensor.elements<Element>().begin();
  for (const auto& value : field) {
    *out = static_cast<Element>(value);
    if constexpr (sizeof(Element) < sizeof value) {
      if (*out != value) fail("it has {}, which {} cannot hold", value, name_of(type));
    }
    ++out;
  }
  return tensor;
}

}  // namespace

Tensor read_contents(const wire::Contents& contents, DataType type, const Shape& shape) {
  switch (type) {
    case DataType::kBool: return copy_contents<bool>(contents.bool_contents(), type, shape);
    case DataType::kUint8: return copy_contents<std::uint8_t>(contents.uint_contents(), type, shape);
    case DataType::kUint16: return copy_contents<std::uint16_t>(contents.uint_contents(), type, shape);
    case DataType::kUint32: return copy_contents<std::uint32_t>(contents.uint_contents(), type, shape);
    case DataType::kUint64: return copy_contents<std::uint64_t>(contents.uint64_contents(), type, shape);
    case DataType::kInt8: return copy_contents<std::int8_t>(contents.int_contents(), type, shape);
    case DataType::kInt16: return copy_contents<std::int16_t>(contents.int_contents(), type, shape);
    case DataType::kInt32: return copy_contents<std::int32_t>(contents.int_contents(), type, shape);
    case DataType::kInt64: return copy_contents<std::int64_t>(contents.int64_contents(), type, shape);
    case DataType::kFloat32: return copy_contents<float>(contents.fp32_contents(), type, shape);
    case DataType::kFloat64: return copy_contents<double>(contents.fp64_contents(), type, shape);
    case DataType::kBytes: return copy_contents<std::string>(contents.bytes_contents(), type, shape);
    default:
      if (element_count(shape) == 0) return Tensor::allocate(type, shape);
      fail("{} has no typed contents; use raw contents", name_of(type));
  }
}

Tensor adopt_raw_contents(std::string& raw, DataType type, const Shape& shape, std::string_view parameter) {
  require_binary_size(type, shape, raw.size(), parameter);
  const auto owner = std::make_shared<std::string>(std::move(raw));
  return from_binary(type, shape, {owner, owner->data()}, owner->size());
}

void describe_tensor(wire::InferTensor& described, std::string_view name, const Tensor& tensor) {
  described.set_name(name);
  described.set_datatype(name_of(tensor.type()));
  described.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
}

std::string field_header(int number, std::size_t length) {
  constexpr unsigned kLengthDelimited = 2;
  std::array<std::uint8_t, 11> header{
      static_cast<std::uint8_t>((static_cast<unsigned>(number) << 3U) | kLengthDelimited)};
  return {header.data(), google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(length, &header[1])};
}

Piece raw_piece(int field_number, const Tensor& tensor) {
  Tensor raw = as_binary(tensor);
  return {field_header(field_number, raw.byte_count()), std::move(raw)};
}

std::size_t size_of_message(std::span<const Piece> pieces, std::string_view what) {
  std::size_t size = 0;
  for (const Piece& piece : pieces) size += piece.bytes.size() + piece.tensor.byte_count();
  if (size > std::numeric_limits<int>::max() - 16)
    fail(ErrorCode::kTooLarge, "{} takes {}, which is more than gRPC carries", what, format_bytes(size));
  return size;
}

}  // namespace sluice
