#pragma once

#include <span>

#include "core/signature.h"
#include "server/infer_request.h"

namespace sluice {

// How many readable bytes must follow the JSON text. Their values do not matter.
inline constexpr std::size_t kJsonPadding = 64;

// An input whose bytes follow the JSON. Its size is known to suit its type and shape.
struct BinaryInput {
  std::size_t index = 0;  // in the signature
  Shape shape;
  std::size_t size = 0;
  bool bare = false;  // the whole body, so a BYTES element has no length before it
};

struct DecodedRequest {
  InferRequest request;                    // without the binary inputs
  std::vector<BinaryInput> binary_inputs;  // in the body's order
};

// Reads the JSON part of an inference request, which `binary_size` bytes follow. Every name, type, shape and
// size is checked before any tensor is allocated.
DecodedRequest decode_request(std::string_view json, std::size_t binary_size, const Signature& signature);

// For a body that is one bare tensor, whose shape follows from its size.
DecodedRequest decode_bare_request(std::size_t binary_size, const Signature& signature);

// Turns a binary input's bytes into its tensor. Numbers stay in the buffer, which the tensor then owns.
Tensor adopt_binary_input(const BinaryInput& input, const TensorSpec& spec, std::shared_ptr<void> buffer);

}  // namespace sluice
