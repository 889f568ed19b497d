#include "server/infer_request.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"

namespace sluice {

void check_declared_input(const TensorSpec& spec, std::string_view datatype, const Shape& shape) {
  const auto type = parse_data_type(datatype);
  if (!type) {
    fail("input {} has the unknown datatype {}; the model takes {}", quote(spec.name), quote(datatype),
         describe(spec));
  }
  if (shape.size() > kMaxRank) fail("input {} has more than {} dimensions", quote(spec.name), kMaxRank);
  check_input(spec, *type, shape);
  about_input(spec, [&] { element_count(shape); });
}

void check_binary_size(const TensorSpec& spec, const BinaryInput& input, std::string_view parameter) {
  about_input(spec, [&] { require_binary_size(spec.type, input.shape, input.size, parameter); });
}

std::size_t memory_to_adopt(const BinaryInput& input, const TensorSpec& spec) {
  return is_numeric(spec.type) ? input.size
                               : (2 * input.size) + (element_count(input.shape) * sizeof(std::string));
}

Tensor adopt_binary_input(const BinaryInput& input, const TensorSpec& spec, std::shared_ptr<void> buffer) {
  if (input.bare && spec.type == DataType::kBytes) {
    Tensor tensor = Tensor::allocate(DataType::kBytes, input.shape);
    tensor.elements<std::string>().front().assign(static_cast<const char*>(buffer.get()), input.size);
    return tensor;
  }
  return about_input(spec,
                     [&] { return from_binary(spec.type, input.shape, std::move(buffer), input.size); });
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
    fail("output {} is not a plain tensor, so the protocol cannot carry it; make it one in the model",
         quote(name));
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

void check_inputs_given(InferRequest& request, const Signature& signature,
                        const std::function<bool(std::size_t)>& is_given) {
  const auto indices = std::views::iota(std::size_t{0}, signature.inputs.size());
  SequenceTag& sequence = request.sequence;
  sequence.runs = !sequence.ends || std::ranges::any_of(indices, is_given) ||
                  std::ranges::all_of(signature.inputs, &TensorSpec::optional);
  for (const std::size_t i : indices) check_given(signature.inputs[i], is_given(i) || !sequence.runs);
}

std::vector<RequestedOutput> all_outputs(const Signature& signature, bool binary) {
  std::vector<RequestedOutput> outputs;
  for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
    if (signature.outputs[i].type != DataType::kOpaque) outputs.push_back({i, binary});
  }
  return outputs;
}

}  // namespace sluice
