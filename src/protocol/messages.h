#pragma once

#include "protocol/inference.pb.h"
#include "tensor/raw_tensor.h"

// Tensors in the gRPC messages, for servers and clients alike.
namespace sluice {

// Each checks the size against the shape before it makes the tensor. The raw one takes the string's memory.
Tensor read_contents(const wire::Contents& contents, DataType type, const Shape& shape);
Tensor adopt_raw_contents(std::string& raw, DataType type, const Shape& shape, std::string_view parameter);

void describe_tensor(wire::InferTensor& described, std::string_view name, const Tensor& tensor);

// An encoded message is pieces to send in order, so that tensors are sent from where they lie.
struct Piece {
  std::string bytes;
  Tensor tensor;  // numeric; if present, it follows the bytes
};

// The tag and length that precede a field of bytes.
std::string field_header(int number, std::size_t length);

// One entry of a list of raw contents.
Piece raw_piece(int field_number, const Tensor& tensor);

// Throws if that is more than gRPC carries.
std::size_t size_of_message(std::span<const Piece> pieces, std::string_view what);

}  // namespace sluice
