#include "deployment/language_model.h"

#include <future>

#include "base/log.h"
#include "generation/completion.h"

namespace sluice {
namespace {

constexpr std::size_t kDefaultRowsOfALane = 32;
constexpr std::size_t kRoomInATextQueue = 1024;

std::unique_ptr<TextStage> start_text_stage(const ModelConfig& config, const Language& language,
                                            const Deployer& deploy_text) {
  if (!language.has_tokenizer()) fail("it has no tokenizer.json");
  try {
    const ScratchDir folder;
    const ModelConfig text{.name = config.name + "-text",
                           .source = write_text_pipeline(language, folder),
                           .partition = {.devices = {Device()}},
                           .queue = kRoomInATextQueue,
                           .warms_up = false};
    return std::make_unique<TextStage>(deploy_text(text).batcher);
  } catch (const Error& error) {
    log::warning("model {} takes token ids alone, since its tokenizer does not start: {}", config.name,
                 error.what());
    fail("text needs a Python with numpy, tokenizers and jinja2, as python3 or $SLUICE_PYTHON: {}",
         error.what());
  }
}

}  // namespace

void add_language_model(Deployment& deployment, const ModelConfig& config, const Pipeline& pipeline,
                        const Deployer& deploy_text) {
  if (!pipeline.runs_steps() || !config.opening.stage.empty()) return;
  const SequenceLimits limits = config.sequences.value_or(SequenceLimits());
  const auto model = std::make_shared<LanguageModel>(
      *deployment.batcher, pipeline,
      Generator::Options{config.partition.max_batch.value_or(config.max_batch.value_or(kDefaultRowsOfALane)),
                         limits.max_sequences, config.queue, pipeline.max_state_bytes.value_or(0),
                         limits.timeout});
  try {
    model->text = start_text_stage(config, language_of(pipeline), deploy_text);
  } catch (const Error& error) {
    model->why_no_text = error.what();
  }
  deployment.language = model;
}

void warm_up_language_model(const Pipeline& pipeline, Batcher& running) {
  const Signature& signature = pipeline.signature;
  if (!index_of(signature.inputs, kTokensInput) || !index_of(signature.outputs, kLogitsOutput)) return;
  std::promise<Progress> last;
  Generator generator(running, pipeline, {.max_cache_bytes = pipeline.max_state_bytes.value_or(0)});
  generator.start({.tokens = {0}, .max_tokens = 1},
                  [&](const Progress& progress) { last.set_value(progress); });
  if (const std::optional<Error> error = last.get_future().get().error) throw Error(*error);
}

void refuse_language_model(const Source& source) {
  if (source.pipeline.language)
    fail(ErrorCode::kUsage,
         "{} is a language model; use `sluice generate` or `sluice serve`, or name its model.onnx to send "
         "tensors",
         source.path.string());
}

}  // namespace sluice
