#pragma once

#include "generation/completion.h"
#include "server/model_set.h"

// OpenAI's completions, chat completions and model list, apart from HTTP.
namespace sluice::openai {

inline constexpr std::size_t kLargestRequest = std::size_t{4} << 20U;

struct Request {
  std::string model;
  bool is_chat = false;
  bool streams = false;
  bool streams_usage = false;
  bool returns_token_ids = false;
  std::size_t choices_of_a_prompt = 1;
  std::vector<CompletionRequest> choices;
};

// Throws, naming the parameter, if one is wrong, or would change the answer and is not supported.
Request parse_request(std::string_view body, bool is_chat);

// The documents of one request's reply.
class Reply {
 public:
  Reply(const Request& request, bool has_text);

  // Takes a choice's update, and gives the events that a stream sends for it.
  std::string add(std::size_t choice, const Completion::Update& update);

  bool is_complete() const { return unfinished_ == 0; }

  std::string last_events() const;
  std::string whole() const;

 private:
  struct Choice {
    Completion::Update total;
    bool has_begun = false;
  };

  Json document(bool is_chunk) const;
  Json choice_json(std::size_t index, const Completion::Update& update, bool is_chunk) const;
  Json usage() const;

  const std::string id_;
  const std::string model_;
  const std::int64_t created_;
  const bool is_chat_;
  const bool streams_;
  const bool streams_usage_;
  const bool returns_token_ids_;
  const std::size_t choices_of_a_prompt_;
  std::vector<Choice> choices_;
  std::size_t unfinished_;
};

std::string error_body(const std::exception& error);
std::string event(std::string_view data);

// The language models among the entries, or with a name that one alone.
std::string list_models(const std::vector<ModelSet::Entry>& entries, std::string_view name);

}  // namespace sluice::openai
