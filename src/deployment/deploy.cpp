#include "deployment/deploy.h"

#include "deployment/language_model.h"
#include "generation/step.h"

namespace sluice {

Signature served_signature(const Pipeline& pipeline) {
  return pipeline.runs_steps() ? signature_for_steps(pipeline) : without_states(pipeline);
}

Deployment deploy(const ModelConfig& config, const Plan& plan) {
  std::unique_ptr<Batcher> batcher = launch(plan.pipeline);
  const Readiness readiness = warm_up(config, plan, *batcher);
  Deployment deployment = make_deployment(config, plan, std::move(batcher), readiness);
  add_language_model(deployment, config, plan.pipeline,
                     [](const ModelConfig& text) { return deploy(text, OpenedModel(text).plan()); });
  return deployment;
}

Deployment make_deployment(const ModelConfig& config, const Plan& plan, std::unique_ptr<Batcher> batcher,
                           const Readiness& readiness) {
  const Pipeline& pipeline = plan.pipeline;
  Deployment deployment{
      .name = config.name,
      .version = config.version,
      .signature = served_signature(pipeline),
      .batcher = std::move(batcher),
      .batching = {config.queue, readiness.max_batch, config.max_batch_delay, config.max_in_flight},
      .timeout = config.timeout,
      .limits = config.limits,
      .classes = config.classes,
      .plan = plan.reason + (readiness.not_batched.empty() ? "" : "; not batched: " + readiness.not_batched)};
  deployment.batching.may_join = [signature = plan.rows.signature](const TensorList& inputs) {
    return !find_size_conflict(signature, {inputs.data(), inputs.size()});
  };
  if (!readiness.not_padded.empty()) deployment.plan += "; not padded: " + readiness.not_padded;
  if (!readiness.padding.inputs.empty())
    deployment.batching.padding = std::make_shared<const Padding>(readiness.padding);
  if (pipeline.runs_steps()) {
    constexpr std::size_t kRoomForSteps = 1024;  // the generator bounds them, and `queue` is for sequences
    deployment.batching.queue = kRoomForSteps;
  } else if (pipeline.max_state_bytes && config.sequences) {
    constexpr std::size_t kWaitingForEachSequence = 4;  // a refusal would end a streamed one
    deployment.batching.sequences = config.sequences;
    deployment.batching.queue +=
        kWaitingForEachSequence * std::min<std::size_t>(config.sequences->max_sequences, 1U << 20U);
  }
  deployment.batcher->configure(deployment.batching);
  for (const Stage& stage : pipeline.stages) deployment.sites.emplace_back(pipeline.site_of(stage));
  return deployment;
}

}  // namespace sluice
