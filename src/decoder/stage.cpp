#include "decoder/stage.h"

#include "decoder/executor.h"
#include "engines/registry.h"
#include "pipeline/bundle.h"
#include "pipeline/state.h"

namespace sluice {

using Kind = DecoderStage::Role::Kind;

DecoderStage::DecoderStage(const Pipeline& pipeline, std::size_t index)
    : model_(pipeline.stages[index].model),
      attention_(language_of(pipeline).attention),
      context_(language_of(pipeline).context),
      limits_{pipeline.max_state_bytes.value_or(0), pipeline.state_timeout},
      signature_{step_inputs()} {
  const Signature& plain = model_->signature();
  std::map<std::size_t, std::size_t> cache_of_output;
  for (const auto& [input, source] : pipeline.stages[index].bindings) {
    fed_.push_back(input);
    const auto state = std::ranges::find(pipeline.states, source.index, &Pipeline::State::input);
    if (source.from_request() && state != pipeline.states.end()) {
      cache_of_output[pipeline.outputs[state->output].index] = caches_.size();
      input_roles_.push_back({Kind::kCache, caches_.size()});
      caches_.push_back(plain.inputs[input]);
    } else if (source.from_request() && is_built_in_stages(plain.inputs[input].name)) {
      input_roles_.push_back({plain.inputs[input].name == kMaskInput ? Kind::kMask : Kind::kPositions});
    } else {
      input_roles_.push_back({Kind::kPassed, signature_.inputs.size()});
      signature_.inputs.emplace_back(plain.inputs[input]).optional = true;
    }
  }
  for (const TensorSpec& output : plain.outputs) {
    if (const auto cache = cache_of_output.find(output_roles_.size()); cache != cache_of_output.end()) {
      output_roles_.push_back({Kind::kCache, cache->second});
      continue;
    }
    const bool is_logits = output.name == kLogitsOutput;
    output_roles_.push_back({is_logits ? Kind::kLogits : Kind::kPassed, signature_.outputs.size()});
    signature_.outputs.emplace_back(is_logits ? next_tokens_output() : output).optional = true;
  }
}

std::vector<std::unique_ptr<Executor>> DecoderStage::make_executors(const ExecutorRequest& request) const {
  ExecutorRequest own = request;
  own.inputs = fed_;
  own.shapes_vary = true;
  const bool is_grouped = attention_ == Language::Attention::kGroupQuery;
  const bool in_place = is_grouped && std::ranges::all_of(request.devices, &Device::is_cpu);
  for (std::size_t output = 0; in_place && output < output_roles_.size(); ++output) {
    const auto input = std::ranges::find(input_roles_, output_roles_[output]);
    if (output_roles_[output].kind == Kind::kCache) own.in_place[output] = input - input_roles_.begin();
  }
  DecoderWiring wiring{input_roles_, output_roles_, {}, is_grouped, static_cast<std::int64_t>(context_)};
  for (const std::size_t input : fed_) wiring.input_types.push_back(model_->signature().inputs[input].type);

  using enum KvCache::Layout;
  const KvCache::Layout copied = is_grouped ? kFromStart : kToEnd;
  std::vector<std::unique_ptr<Executor>> executors = engine_for(*model_).make_executors(*model_, own);
  for (std::unique_ptr<Executor>& executor : executors)
    executor = make_decoder_executor(std::move(executor), wiring,
                                     KvCache(caches_, in_place ? kInPlace : copied, limits_));
  return executors;
}

ModelPtr DecoderStage::with_weights(const std::vector<NamedTensor>& /*weights*/) const {
  fail("a language model's params cannot be replaced while it runs");
}

StageFiles DecoderStage::save(const std::filesystem::path& /*folder*/) const {
  fail(ErrorCode::kInternal, "a stage that runs steps must not be saved");
}

Pipeline for_steps(const Pipeline& pipeline) {
  Pipeline steps = pipeline;
  steps.signature = signature_for_steps(pipeline);
  steps.states.clear();
  steps.outputs.clear();

  std::vector<std::shared_ptr<const DecoderStage>> decoders;
  const auto port_of = [&](Port plain) -> Port {
    if (plain.from_request()) return {.index = find_input(steps.signature, pipeline.spec_of(plain).name)};
    const DecoderStage::Role role = decoders[plain.stage]->output_roles()[plain.index];
    if (role.kind == Kind::kCache)
      fail("{} is a cache that another stage reads; cut the model elsewhere", quote(pipeline.name_of(plain)));
    return {plain.stage, role.index};
  };
  for (std::size_t index = 0; index < steps.stages.size(); ++index) {
    Stage& stage = steps.stages[index];
    if (stage.has_remote_replica()) stage.checksum = checksum_of(stage);
    const DecoderStage& decoder = *decoders.emplace_back(std::make_shared<DecoderStage>(pipeline, index));
    std::vector<Binding> bindings{{kLaneInput, {.index = kLaneInput}}, {kRowsInput, {.index = kRowsInput}}};
    for (std::size_t i = 0; i < stage.bindings.size(); ++i) {
      if (const auto [kind, input] = decoder.input_roles()[i]; kind == Kind::kPassed)
        bindings.push_back({input, port_of(stage.bindings[i].source)});
    }
    stage.bindings = std::move(bindings);
    stage.model = decoders.back();
  }
  for (std::size_t output = 0; output < pipeline.outputs.size(); ++output) {
    if (!is_state_output(pipeline, output)) steps.outputs.push_back(port_of(pipeline.outputs[output]));
  }
  return steps;
}

}  // namespace sluice
