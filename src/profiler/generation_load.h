#pragma once

#include "base/json.h"
#include "generation/generator.h"
#include "profiler/report/profile.h"

namespace sluice {

struct GenerationLoad {
  std::size_t sequences = 0;
  std::size_t prompt_tokens = 0;
  Clock::duration duration{};
};

// Has that many sequences read prompts of made-up tokens, and measures for the duration once they all decode.
// The profile's requests are steps. `figures` gets those of the tokens.
Profile profile_generation(Generator& generator, Runner& runner, const GenerationLoad& load, Json& figures);

}  // namespace sluice
