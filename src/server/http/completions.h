#pragma once

#include "server/http/body.h"
#include "server/http/response.h"
#include "server/openai.h"
#include "server/service.h"

namespace sluice {

// One request for completions, on its connection's thread. Whatever still runs is cancelled when it goes.
class CompletionExchange {
 public:
  CompletionExchange(Channel& channel, Service& service) : channel_(channel), service_(service) {}
  ~CompletionExchange();
  CompletionExchange(const CompletionExchange&) = delete;
  CompletionExchange& operator=(const CompletionExchange&) = delete;

  // A stream's response comes once every choice has a token, so that a refusal still gets its status.
  Task<Response> respond(Body& body, bool is_chat);

  // A stream's next events. Empty after the last.
  Task<std::string> more();

 private:
  struct Bell;

  Task<openai::Request> read(Body& body, bool is_chat);
  Task<> await_updates();
  void settle(std::optional<ErrorCode> error);

  Channel& channel_;
  Service& service_;
  const Clock::time_point began_ = Clock::now();
  std::optional<ByteBudget::Lease> lease_;
  std::shared_ptr<ModelStatistics> statistics_;  // until it is counted
  std::shared_ptr<Bell> bell_;
  std::vector<std::shared_ptr<Completion>> completions_;
  std::set<std::size_t> silent_;  // the choices that have had no update
  std::optional<openai::Reply> reply_;
  std::string events_;
  bool has_ended_ = false;
};

}  // namespace sluice
