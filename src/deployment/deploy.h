#pragma once

#include "deployment/deployment.h"
#include "deployment/opened_model.h"
#include "deployment/warm_up.h"

namespace sluice {

// What the pipeline's runner takes and gives. Its stages need not have their models.
Signature served_signature(const Pipeline& pipeline);

// Compiles a plan, starts it in this process and warms it up.
Deployment deploy(const ModelConfig& config, const Plan& plan);

// For a plan that `batcher` runs already, wherever that is. The plan's stages need not have their models.
Deployment make_deployment(const ModelConfig& config, const Plan& plan, std::unique_ptr<Batcher> batcher,
                           const Readiness& readiness);

}  // namespace sluice
