#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/text.h"
#include "scheduler/sequences.h"
#include "tensor/raw_tensor.h"
#include "tensor/signature.h"

// An inference request, and the rules for it that do not depend on how it travels.
namespace sluice {

// Is told of each allocation before it is made, and throws if there is no room for it.
using Reserve = std::function<void(std::size_t bytes)>;

// Where a tensor's bytes lie in a client's shared memory.
struct SharedRange {
  std::optional<std::string> region;  // none if the tensor travels in the message
  std::optional<std::uint64_t> size;
  std::uint64_t offset = 0;
};

// An input whose bytes are elsewhere. Their size is known to suit its type and shape.
struct BinaryInput {
  std::size_t index = 0;  // in the signature
  Shape shape;
  std::size_t size = 0;
  bool bare = false;  // the whole body, so a BYTES element has no length before it
};

struct RequestedOutput {
  std::size_t index = 0;        // in the model's signature
  bool binary = false;          // over HTTP, as bytes after the JSON
  std::size_t top_classes = 0;  // if not 0, the classification extension replaces the tensor
  SharedRange shared;
  bool nan_is_null = false;  // the request wrote it so, and its client can read no other form
};

// A request that has been checked against its model.
struct InferRequest {
  std::string id;
  std::uint64_t timeout_microseconds = 0;  // 0 for none
  std::vector<Tensor> inputs;              // in the signature's order, without those in shared memory
  std::vector<std::pair<BinaryInput, SharedRange>> shared_inputs;
  std::vector<RequestedOutput> outputs;
  SequenceTag sequence;
};

// One of a reply's outputs.
struct ReplyOutput {
  const RequestedOutput* requested = nullptr;
  std::string_view name;
  Tensor tensor;
};

// Like with_context, but at no cost unless it throws.
template <typename Function>
decltype(auto) about_input(const TensorSpec& spec, const Function& function) {
  try {
    return function();
  } catch (const Error& error) {
    fail("input {}: {}", quote(spec.name), error.what());
  }
}

// Each of these throws an error that names the tensor.

void check_declared_input(const TensorSpec& spec, std::string_view datatype, const Shape& shape);

void check_binary_size(const TensorSpec& spec, const BinaryInput& input, std::string_view parameter);

// The memory of a binary input's buffer, and of the strings that are made from it.
std::size_t memory_to_adopt(const BinaryInput& input, const TensorSpec& spec);

// Turns a binary input's bytes into its tensor. Numbers stay in the buffer, which the tensor then owns.
Tensor adopt_binary_input(const BinaryInput& input, const TensorSpec& spec, std::shared_ptr<void> buffer);

void add_shared_input(InferRequest& request, const Signature& signature, std::size_t index,
                      const Shape& shape, SharedRange range);

void add_requested_output(InferRequest& request, const Signature& signature, std::string_view name,
                          RequestedOutput output);

// Throws if an input is missing, unless the request has none and only ends its sequence.
void check_inputs_given(InferRequest& request, const Signature& signature,
                        const std::function<bool(std::size_t)>& is_given);

// What a request that names no output gets.
std::vector<RequestedOutput> all_outputs(const Signature& signature, bool binary);

}  // namespace sluice
