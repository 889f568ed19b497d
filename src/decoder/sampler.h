#pragma once

#include "generation/step.h"

namespace sluice {

// The token at this position of a sequence, or -1 if the logits are not finite. It depends on nothing else,
// so a sequence that is rebuilt or batched otherwise goes on the same. Top-k comes before top-p.
std::int64_t sample_token(std::span<const float> logits, const Sampling& sampling, std::uint64_t position);

}  // namespace sluice
