#pragma once

#include "pipeline/pipeline.h"

// A language model's pipeline runs steps. Each is a chunk of one prompt, or one token of each of several
// sequences. A step is plain tensors, so it passes workers and links like any request.
namespace sluice {

struct Sampling {
  double temperature = 0;  // 0 is greedy
  double top_p = 1;
  std::int64_t top_k = 0;  // 0 for all
  std::uint64_t seed = 0;
};

// One sequence's part in a step. It travels as a row of 64-bit integers.
struct StepRow {
  std::uint64_t cache = 0;    // a random name for the sequence's cache, in every stage
  std::int64_t past = 0;      // the positions in that cache; at 0 it is made
  std::int64_t count = 0;     // the new ones, which is the same in every row
  std::int64_t expected = 0;  // the length that it is known to reach
  Sampling sampling;
};

// The first inputs of the pipeline and of each stage.
inline constexpr std::size_t kLaneInput = 0;  // the step's lane, and then caches that have ended
inline constexpr std::size_t kRowsInput = 1;  // with no rows, every other input and output is absent
std::vector<TensorSpec> step_inputs();

// In place of the logits: each row's next token.
TensorSpec next_tokens_output();

// What the pipeline takes and gives while it generates. Its stages need not have their models.
Signature signature_for_steps(const Pipeline& pipeline);

// Whether each stage makes this input for itself.
bool is_built_in_stages(std::string_view input);

Tensor encode_lane(std::uint64_t lane, std::span<const std::uint64_t> ended);
Tensor encode_rows(std::span<const StepRow> rows);
std::vector<StepRow> decode_rows(const Tensor& tensor);

// A tensor of INT32 or INT64.
Tensor integers_of(DataType type, const Shape& shape, std::span<const std::int64_t> values);

}  // namespace sluice
