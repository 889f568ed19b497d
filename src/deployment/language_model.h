#pragma once

#include "deployment/model_config.h"

namespace sluice {

// Starts a pipeline, here or in a worker.
using Deployer = std::function<Deployment(const ModelConfig&)>;

// Gives a deployment of a whole language model its generator, and its text stage if Python can run that.
void add_language_model(Deployment& deployment, const ModelConfig& config, const Pipeline& pipeline,
                        const Deployer& deploy_text);

// Generates one token, so that a model that cannot fails now.
void warm_up_language_model(const Pipeline& pipeline, Batcher& running);

// For what takes tensors.
void refuse_language_model(const Source& source);

}  // namespace sluice
