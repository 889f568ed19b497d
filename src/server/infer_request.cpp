#include "server/infer_request.h"

#include <algorithm>
#include <cstring>

#include "core/text.h"

namespace sluice {
namespace {

constexpr std::size_t kLengthPrefix = sizeof(std::uint32_t);  // of each BYTES element

Tensor split_strings(std::string_view bytes, const TensorSpec& spec, const BinaryInput& input) {
  Tensor tensor = Tensor::allocate(DataType::kBytes, input.shape);
  if (input.bare) {
    tensor.elements<std::string>().front() = bytes;
    return tensor;
  }
  for (std::string& text : tensor.elements<std::string>()) {
    std::uint32_t length = 0;
    if (bytes.size() >= kLengthPrefix) std::memcpy(&length, bytes.data(), kLengthPrefix);
    if (bytes.size() < kLengthPrefix + length) {
      fail("input {}: its bytes end inside an element", quote(spec.name));
    }
    text = bytes.substr(kLengthPrefix, length);
    bytes.remove_prefix(kLengthPrefix + length);
  }
  if (!bytes.empty()) fail("input {}: {} bytes follow its last element", quote(spec.name), bytes.size());
  return tensor;
}

}  // namespace

void check_declared_input(const TensorSpec& spec, std::string_view datatype, const Shape& shape) {
  const auto type = parse_data_type(datatype);
  if (!type) {
    fail("input {} has the unknown datatype {}; the model takes {}", quote(spec.name), quote(datatype),
         describe(spec));
  }
  if (shape.size() > kMaxRank) fail("input {} has more than {} dimensions", quote(spec.name), kMaxRank);
  check_input(spec, *type, shape);
  try {
    element_count(shape);
  } catch (const Error& error) {
    fail("input {}: {}", quote(spec.name), error.what());
  }
}

void check_binary_size(const TensorSpec& spec, const BinaryInput& input, std::string_view parameter) {
  const bool numeric = is_numeric(spec.type);
  const std::size_t needed = element_count(input.shape) * (numeric ? size_of(spec.type) : kLengthPrefix);
  if (numeric ? input.size == needed : input.size >= needed) return;
  fail("input {}: its {} is {}, but {} {} takes {}{} bytes", quote(spec.name), parameter, input.size,
       name_of(spec.type), format_shape(input.shape), numeric ? "" : "at least ", needed);
}

Tensor adopt_binary_input(const BinaryInput& input, const TensorSpec& spec, std::shared_ptr<void> buffer) {
  const std::string_view bytes(static_cast<const char*>(buffer.get()), input.size);
  if (spec.type == DataType::kBytes) return split_strings(bytes, spec, input);
  if (spec.type == DataType::kBool &&
      std::ranges::any_of(bytes, [](unsigned char byte) { return byte > 1; })) {
    fail("input {}: each byte of a BOOL tensor must be 0 or 1", quote(spec.name));
  }
  return {spec.type, input.shape, std::move(buffer)};
}

void add_shared_input(InferRequest& request, const Signature& signature, std::size_t index,
                      const Shape& shape, SharedRange range) {
  const TensorSpec& spec = signature.inputs[index];
  if (!range.size)
    fail("input {} is in shared memory, so it needs a shared_memory_byte_size", quote(spec.name));
  const BinaryInput input{index, shape, *range.size};
  check_binary_size(spec, input, "shared_memory_byte_size");
  request.shared_inputs.emplace_back(input, std::move(range));
}

void add_requested_output(InferRequest& request, const Signature& signature, std::string_view name,
                          RequestedOutput output) {
  const auto index = index_of(signature.outputs, name);
  if (!index) fail("the model has no output {}; {}", quote(name), suggest(name, names_of(signature.outputs)));
  const DataType type = signature.outputs[*index].type;
  if (type == DataType::kOpaque) {
    fail("output {} is not a plain tensor, so the protocol cannot carry it", quote(name));
  }
  if (output.top_classes > 0 && !is_numeric(type))
    fail("output {} is not numeric, so it has no classes", quote(name));
  if (output.shared.region && !output.shared.size) {
    fail("output {} is in shared memory, so it needs a shared_memory_byte_size", quote(name));
  }
  if (std::ranges::count(request.outputs, *index, &RequestedOutput::index) > 0) {
    fail("output {} is asked for twice", quote(name));
  }
  output.index = *index;
  request.outputs.push_back(std::move(output));
}

std::vector<RequestedOutput> all_outputs(const Signature& signature, bool binary) {
  std::vector<RequestedOutput> outputs;
  for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
    if (signature.outputs[i].type != DataType::kOpaque) outputs.push_back({i, binary});
  }
  return outputs;
}

Tensor as_binary(const Tensor& tensor) {
  if (is_numeric(tensor.type())) return tensor;
  std::size_t size = 0;
  for (const std::string& text : tensor.elements<std::string>()) size += sizeof(std::uint32_t) + text.size();
  Tensor joined = Tensor::allocate(DataType::kUint8, {static_cast<std::int64_t>(size)});
  char* out = joined.elements<char>().data();
  for (const std::string& text : tensor.elements<std::string>()) {
    const auto length = static_cast<std::uint32_t>(text.size());
    std::memcpy(out, &length, sizeof length);
    out = std::ranges::copy(text, out + sizeof length).out;
  }
  return joined;
}

}  // namespace sluice
