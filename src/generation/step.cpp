#include "generation/step.h"

#include <cstring>

#include "pipeline/state.h"

namespace sluice {
namespace {

constexpr std::int64_t kColumns = sizeof(StepRow) / sizeof(std::int64_t);
static_assert(std::is_trivially_copyable_v<StepRow> && kColumns == 8);

}  // namespace

std::vector<TensorSpec> step_inputs() {
  return {{"sluice.lane", DataType::kInt64, std::vector<Dim>(1)},
          {"sluice.rows", DataType::kInt64, std::vector<Dim>{{}, {kColumns}}}};
}

TensorSpec next_tokens_output() {
  return {.name = "sluice.next", .type = DataType::kInt64, .dims = std::vector<Dim>(1), .optional = true};
}

bool is_built_in_stages(std::string_view input) {
  return input == kMaskInput || input == kPositionsInput;
}

Signature signature_for_steps(const Pipeline& pipeline) {
  const Signature plain = without_states(pipeline);
  Signature signature{step_inputs()};
  for (const TensorSpec& input : plain.inputs) {
    if (!is_built_in_stages(input.name)) signature.inputs.emplace_back(input).optional = true;
  }
  for (const TensorSpec& output : plain.outputs)
    signature.outputs.emplace_back(output.name == kLogitsOutput ? next_tokens_output() : output).optional =
        true;
  return signature;
}

Tensor encode_lane(std::uint64_t lane, std::span<const std::uint64_t> ended) {
  Tensor tensor = Tensor::allocate(DataType::kInt64, {1 + std::ssize(ended)});
  tensor.elements<std::uint64_t>().front() = lane;
  std::ranges::copy(ended, tensor.elements<std::uint64_t>().begin() + 1);
  return tensor;
}

Tensor encode_rows(std::span<const StepRow> rows) {
  Tensor tensor = Tensor::allocate(DataType::kInt64, {std::ssize(rows), kColumns});
  std::ranges::copy(std::as_bytes(rows), tensor.bytes().begin());
  return tensor;
}

std::vector<StepRow> decode_rows(const Tensor& tensor) {
  std::vector<StepRow> rows(tensor.byte_count() / sizeof(StepRow));
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(rows));
  std::ranges::copy(tensor.bytes().first(bytes.size()), bytes.begin());
  return rows;
}

Tensor integers_of(DataType type, const Shape& shape, std::span<const std::int64_t> values) {
  Tensor tensor = Tensor::allocate(type, shape);
  if (type == DataType::kInt64) {
    std::ranges::copy(values, tensor.elements<std::int64_t>().begin());
  } else {
    std::ranges::transform(values, tensor.elements<std::int32_t>().begin(),
                           [](auto value) { return static_cast<std::int32_t>(value); });
  }
  return tensor;
}

}  // namespace sluice
