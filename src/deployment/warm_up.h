#pragma once

#include "deployment/model_config.h"

namespace sluice {

// What a warm-up has shown.
struct Readiness {
  std::size_t max_batch = 1;
  std::string not_batched;  // why, if batches were asked for
  Padding padding;
  std::string not_padded;  // likewise
};

// Runs a sample on every replica, and tries whether requests may be batched, unless that is `known` from an
// earlier start. `running` runs the plan, and nothing else may use it meanwhile.
Readiness warm_up(const ModelConfig& config, const Plan& plan, Batcher& running,
                  const std::optional<Readiness>& known = {});

}  // namespace sluice
