#include <random>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "deployment/deploy.h"
#include "generation/completion.h"

namespace sluice::cli {
namespace {

std::vector<std::int64_t> parse_token_ids(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return std::string_view(",[]\t\r\n").find(c) != std::string_view::npos; }, ' ');
  std::vector<std::int64_t> tokens;
  for (const std::string_view word : split(text, ' ')) {
    const auto token = parse_number<std::int64_t>(word);
    if (!token && !word.empty()) fail("{} is not a token id; write them like 1,2,3", quote(word));
    if (token) tokens.push_back(*token);
  }
  return tokens;
}

CompletionRequest request_of(const Arguments& arguments, bool has_tokenizer) {
  const GenerationArguments& given = arguments.generation;
  CompletionRequest request{.stops = given.stops, .streams = !arguments.json};
  std::erase(request.stops, "");
  request.prompt = {
      .max_tokens = given.max_tokens,
      .sampling = {given.temperature, given.top_p, given.top_k, given.seed.value_or(std::random_device()())}};
  if (given.chat) {
    if (!given.system.empty()) request.messages.push_back({{"role", "system"}, {"content", given.system}});
    request.messages.push_back({{"role", "user"}, {"content", given.prompt}});
  } else if (given.token_ids || !has_tokenizer) {
    request.prompt.tokens =
        parse_flag(has_tokenizer ? "--prompt" : "--prompt, for a model without tokenizer.json",
                   [&] { return parse_token_ids(given.prompt); });
  } else {
    request.text = given.prompt;
  }
  return request;
}

}  // namespace

void generate_command(const Arguments& arguments) {
  ModelConfig config = model_config(arguments);
  config.name = model_name(arguments);
  const OpenedModel model(config);
  const std::optional<Language>& language = model.source().pipeline.language;
  if (!language) {
    fail(ErrorCode::kUsage,
         "{} is no language model; name a folder with model.onnx and config.json or genai_config.json, or a "
         "bundle of one",
         arguments.source);
  }
  CompletionRequest request = request_of(arguments, language->has_tokenizer());

  Mutex mutex;
  Condition rung;
  const Deployment deployment = deploy(config, model.plan());
  const auto completion =
      Completion::start({std::shared_ptr<void>(), deployment.language.get()}, std::move(request), [&] {
        const Lock lock(mutex);
        rung.notify_one();
      });
  Completion::Update total;
  while (!total.finish) {
    const Completion::Update update = [&] {
      const Lock lock(mutex);
      for (;; rung.wait(mutex)) {
        if (Completion::Update taken = completion->take(); !taken.empty()) return taken;
      }
    }();
    if (update.error) throw Error(*update.error);
    total.add(update);
    if (arguments.json) continue;
    fmt::print("{}{}", update.text, update.finish ? "\n" : "");
    std::fflush(stdout);
  }
  if (arguments.json)
    print_json({{"text", total.text},
                {"tokens", total.tokens},
                {"prompt_tokens", total.prompt_tokens},
                {"finish_reason", name_of(*total.finish)}});
}

}  // namespace sluice::cli
