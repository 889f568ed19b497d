#include <ctime>

#include "base/checksum.h"
#include "server/openai.h"

namespace sluice::openai {

Reply::Reply(const Request& request, bool has_text)
    : id_((request.is_chat ? "chatcmpl-" : "cmpl-") + random_id()),
      model_(request.model),
      created_(std::time(nullptr)),
      is_chat_(request.is_chat),
      streams_(request.streams),
      streams_usage_(request.streams_usage),
      returns_token_ids_(request.returns_token_ids || !has_text),
      choices_of_a_prompt_(request.choices_of_a_prompt),
      choices_(request.choices.size()),
      unfinished_(choices_.size()) {}

Json Reply::document(bool is_chunk) const {
  const char* const chat = is_chunk ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", is_chat_ ? chat : "text_completion"},
          {"created", created_},
          {"model", model_},
          {"choices", Json::array()}};
}

Json Reply::choice_json(std::size_t index, const Completion::Update& update, bool is_chunk) const {
  Json json{{"index", index}};
  if (is_chat_) {
    Json& message = json[is_chunk ? "delta" : "message"];
    if (!is_chunk || !choices_[index].has_begun) message["role"] = "assistant";
    message["content"] = update.text;
  } else {
    json["text"] = update.text;
  }
  if (returns_token_ids_) json["token_ids"] = update.tokens;
  json["logprobs"] = nullptr;
  json["finish_reason"] = update.finish ? Json(name_of(*update.finish)) : Json();
  return json;
}

Json Reply::usage() const {
  std::size_t prompt = 0;
  std::size_t completion = 0;
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    if (i % choices_of_a_prompt_ == 0) prompt += choices_[i].total.prompt_tokens;
    completion += choices_[i].total.tokens.size();
  }
  return {
      {"prompt_tokens", prompt}, {"completion_tokens", completion}, {"total_tokens", prompt + completion}};
}

std::string Reply::add(std::size_t choice, const Completion::Update& update) {
  choices_[choice].total.add(update);
  if (update.finish) --unfinished_;
  if (!streams_ || (update.text.empty() && !update.finish && !returns_token_ids_)) return {};

  Json chunk = document(true);
  chunk["choices"].push_back(choice_json(choice, update, true));
  if (streams_usage_) chunk["usage"] = nullptr;
  choices_[choice].has_begun = true;
  return event(dump(chunk));
}

std::string Reply::last_events() const {
  Json chunk = document(true);
  chunk["usage"] = usage();
  return (streams_usage_ ? event(dump(chunk)) : "") + event("[DONE]");
}

std::string Reply::whole() const {
  Json json = document(false);
  for (std::size_t i = 0; i < choices_.size(); ++i)
    json["choices"].push_back(choice_json(i, choices_[i].total, false));
  json["usage"] = usage();
  return dump(json);
}

std::string error_body(const std::exception& error) {
  const ErrorCode code = code_of(error);
  const bool is_ours = code == ErrorCode::kOverloaded || code == ErrorCode::kUnavailable ||
                       code == ErrorCode::kDeadline || code == ErrorCode::kInternal;
  return dump({{"error",
                {{"message", error.what()},
                 {"type", is_ours ? "server_error" : "invalid_request_error"},
                 {"param", nullptr},
                 {"code", nullptr}}}});
}

std::string event(std::string_view data) {
  return fmt::format("data: {}\n\n", data);
}

std::string list_models(const std::vector<ModelSet::Entry>& entries, std::string_view name) {
  Json models = Json::array();
  for (const ModelSet::Entry& entry : entries) {
    if (!entry.is_default || !entry.model || !entry.model->language) continue;
    models.push_back({{"id", entry.name},
                      {"object", "model"},
                      {"created", 0},
                      {"owned_by", "sluice"},
                      {"max_model_len", entry.model->language->generator.context()}});
    if (entry.name == name) return dump(models.back());
  }
  if (!name.empty()) fail(ErrorCode::kNotFound, "there is no language model {}", quote(name));
  return dump({{"object", "list"}, {"data", models}});
}

}  // namespace sluice::openai
