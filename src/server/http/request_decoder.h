#pragma once

#include "server/infer_request.h"
#include "tensor/signature.h"

namespace sluice {

// How many readable bytes must follow the JSON text. Their values do not matter.
inline constexpr std::size_t kJsonPadding = 64;

struct DecodedRequest {
  InferRequest request;                    // without the binary inputs
  std::vector<BinaryInput> binary_inputs;  // in the body's order
};

// Reads the JSON part of an inference request, which `binary_size` bytes follow. Every name, type, shape and
// size is checked before any tensor is allocated.
DecodedRequest decode_request(
    std::string_view json, std::size_t binary_size, const Signature& signature,
    BufferPool& pool = BufferPool::global(), const Reserve& reserve = [](std::size_t /*bytes*/) {});

// Reads no more than the request's sequence, for which it needs no model.
SequenceTag peek_at_sequence(std::string_view json, const Reserve& reserve);

// Decodes a body that is one bare tensor, whose shape follows from its size.
DecodedRequest decode_bare_request(std::size_t binary_size, const Signature& signature);

}  // namespace sluice
