#include <random>
#include <set>

#include "server/openai.h"

namespace sluice::openai {
namespace {

using Document = nlohmann::json;

constexpr std::size_t kMostChoices = 64;
constexpr std::size_t kMostStops = 16;
constexpr std::size_t kLongestStop = 256;
constexpr std::size_t kDefaultCompletionLength = 16;

// The members of an object. One that nobody has read is not supported.
class Parameters {
 public:
  Parameters(JsonValue object, std::string prefix) : object_(std::move(object)), prefix_(std::move(prefix)) {}

  std::optional<JsonValue> find(const std::string& key) {
    read_.insert(key);
    return object_.find(key);
  }

  JsonValue at(const std::string& key) {
    read_.insert(key);
    return object_.at(key);
  }

  bool flag(const std::string& key) {
    const auto value = find(key);
    return value && value->as_bool();
  }

  double number(const std::string& key, double otherwise, double most) {
    const auto value = find(key);
    if (value && value->as_double() > most) value->refuse("must be at most {}", most);
    return value ? value->as_double() : otherwise;
  }

  std::optional<std::size_t> count(const std::string& key) {
    const auto value = find(key);
    if (value && value->as_size() == 0) value->refuse("must be at least 1");
    return value ? std::optional(value->as_size()) : std::nullopt;
  }

  // Clients often send a parameter with the value that turns it off.
  void refuse_the_rest() const {
    static const Document neutral = Document::parse(R"({
      "best_of": [1], "echo": [false], "frequency_penalty": [0], "function_call": ["none"], "functions": [[]],
      "logit_bias": [{}], "logprobs": [false], "min_p": [0], "modalities": [["text"]], "presence_penalty": [0],
      "repetition_penalty": [1], "response_format": [{"type": "text"}], "suffix": [""], "tool_calls": [[]],
      "tool_choice": ["none", "auto"], "tools": [[]], "top_logprobs": [0], "annotations": [[]]})");
    static const std::set<std::string> without_effect{"include_obfuscation",
                                                      "metadata",
                                                      "parallel_tool_calls",
                                                      "prompt_cache_key",
                                                      "prompt_cache_retention",
                                                      "safety_identifier",
                                                      "service_tier",
                                                      "store",
                                                      "user"};
    for (const std::string& key : object_.keys()) {
      const auto value = object_.find(key);
      if (!value || read_.contains(key) || without_effect.contains(key)) continue;
      if (!neutral.contains(key) || std::ranges::count(neutral[key], value->raw()) == 0)
        fail("the parameter {} is not supported; leave it out", quote(prefix_ + key));
    }
  }

 private:
  JsonValue object_;
  std::string prefix_;
  std::set<std::string> read_;
};

std::string text_of(const JsonValue& content) {
  if (!content.is_list()) return content.text();
  std::string text;
  for (bool is_first = true; const JsonValue& part : content.items()) {
    if (part.at("type").text() != "text") part.refuse("is not text, and the model reads only text");
    text += (std::exchange(is_first, false) ? "" : "\n") + part.at("text").text();
  }
  return text;
}

Json read_messages(const JsonValue& list) {
  Json messages = Json::array();
  for (const JsonValue& item : list.items()) {
    Parameters given(item, "messages.");
    const std::string role = given.at("role").text();
    if (role != "system" && role != "developer" && role != "user" && role != "assistant")
      item.refuse("has the role {}; use system, user or assistant", quote(role));
    Json message{{"role", role == "developer" ? "system" : role}, {"content", text_of(given.at("content"))}};
    if (const auto name = given.find("name")) message["name"] = name->text();
    given.refuse_the_rest();
    messages.push_back(std::move(message));
  }
  if (messages.empty()) list.refuse("is empty");
  return messages;
}

// A text, a list of token ids, or a list of either.
std::vector<JsonValue> prompts_in(const JsonValue& prompt) {
  const bool is_one = !prompt.is_list() || prompt.raw().empty() || prompt.raw().front().is_number();
  return is_one ? std::vector{prompt} : prompt.items();
}

std::vector<std::string> read_stops(const std::optional<JsonValue>& stop) {
  std::vector<std::string> stops;
  if (!stop) return stops;
  for (const JsonValue& each : stop->is_list() ? stop->items() : std::vector{*stop}) {
    if (!each.text().empty()) stops.push_back(each.text());
    if (stops.size() > kMostStops || each.text().size() > kLongestStop)
      stop->refuse("may have {} strings of {} bytes", kMostStops, kLongestStop);
  }
  return stops;
}

CompletionRequest read_settings(Parameters& given, bool is_chat) {
  CompletionRequest settings{.stops = read_stops(given.find("stop")), .streams = given.flag("stream")};
  Prompt& prompt = settings.prompt;
  const std::optional<std::size_t> older_name = given.count("max_tokens");
  prompt.max_tokens = given.count("max_completion_tokens")
                          .value_or(older_name.value_or(is_chat ? SIZE_MAX : kDefaultCompletionLength));
  prompt.ignores_end = given.flag("ignore_eos");
  const auto top_k = given.find("top_k");
  const auto seed = given.find("seed");
  prompt.sampling = {.temperature = given.number("temperature", 1, 2),
                     .top_p = given.number("top_p", 1, 1),
                     .top_k = top_k ? std::max<std::int64_t>(0, top_k->as_int()) : 0,
                     .seed = seed ? static_cast<std::uint64_t>(seed->as_int()) : std::random_device()()};
  return settings;
}

}  // namespace

Request parse_request(std::string_view body, bool is_chat) {
  Parameters given(JsonValue::parse(body), "");
  const CompletionRequest settings = read_settings(given, is_chat);
  Request request{.model = given.at("model").text(),
                  .is_chat = is_chat,
                  .streams = settings.streams,
                  .returns_token_ids = given.flag("return_token_ids"),
                  .choices_of_a_prompt = given.count("n").value_or(1)};
  if (const auto options = given.find("stream_options")) {
    Parameters inner(*options, "stream_options.");
    request.streams_usage = inner.flag("include_usage");
    inner.refuse_the_rest();
  }
  const std::vector<JsonValue> prompts =
      is_chat ? std::vector{given.at("messages")} : prompts_in(given.at("prompt"));
  given.refuse_the_rest();
  if (request.choices_of_a_prompt > kMostChoices / prompts.size())
    fail("a request may have {} choices in all", kMostChoices);
  if (body.size() * request.choices_of_a_prompt > kLargestRequest)  // each choice gets a copy of its prompt
    fail("its size times `n` is over {}; ask for fewer choices", format_bytes(kLargestRequest));

  for (const JsonValue& prompt : prompts) {
    CompletionRequest choice = settings;
    if (is_chat) {
      choice.messages = read_messages(prompt);
    } else if (prompt.is_list()) {
      for (const JsonValue& token : prompt.items()) choice.prompt.tokens.push_back(token.as_int());
    } else {
      choice.text = prompt.text();
    }
    for (std::size_t i = 0; i < request.choices_of_a_prompt; ++i)
      request.choices.emplace_back(choice).prompt.sampling.seed += i << 32U;
  }
  return request;
}

}  // namespace sluice::openai
