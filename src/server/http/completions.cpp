#include "server/http/completions.h"

#include "base/log.h"
#include "server/http/await_callback.h"

namespace sluice {
namespace {

constexpr std::size_t kMemoryForEachByte = 16;  // of JSON, once it is parsed

}  // namespace

// Rung on any thread, and awaited on the connection's.
struct CompletionExchange::Bell {
  void ring() {
    const Lock lock(mutex);
    has_rung = waiter == nullptr;
    if (waiter) std::exchange(waiter, nullptr)();
  }

  void await(std::function<void()> resume) {
    const Lock lock(mutex);
    if (std::exchange(has_rung, false)) return resume();
    waiter = std::move(resume);
  }

  Mutex mutex;
  bool has_rung SLUICE_GUARDED_BY(mutex) = false;
  std::function<void()> waiter SLUICE_GUARDED_BY(mutex);
};

CompletionExchange::~CompletionExchange() {
  settle(ErrorCode::kCancelled);
}

void CompletionExchange::settle(std::optional<ErrorCode> error) {
  for (const auto& completion : std::exchange(completions_, {})) completion->cancel();
  if (const auto statistics = std::exchange(statistics_, nullptr)) {
    const Clock::duration time = Clock::now() - began_;
    statistics->record(
        {.outcome = error ? outcome_of(*error) : Outcome::kOk, .latency = time, .computed = time});
  }
}

Task<openai::Request> CompletionExchange::read(Body& body, bool is_chat) {
  const std::size_t limit = std::min(openai::kLargestRequest, service_.limits().max_body);
  ByteBudget::Lease& lease = lease_.emplace(service_.budget(), channel_.client());
  co_await body.open(lease, limit);
  if (body.is_packed()) body.unpack(limit);
  const std::size_t size = body.remaining();
  const std::shared_ptr<void> text = co_await body.read(size);
  lease.resize(kMemoryForEachByte * size);
  openai::Request request = with_context("the request", [&] {
    return openai::parse_request({static_cast<const char*>(text.get()), size}, is_chat);
  });
  lease.resize(size * request.choices_of_a_prompt);
  lease.set_served(true);
  co_return request;
}

Task<Response> CompletionExchange::respond(Body& body, bool is_chat) {
  openai::Request request = co_await read(body, is_chat);
  const ModelSet::Entry entry = service_.models().find(request.model, "");
  statistics_ = entry.statistics;
  try {
    const Deployment& model = entry.loaded();
    if (!model.language)
      fail("model {} is no language model; send it tensors at /v2/models/{}/infer", quote(model.name),
           model.name);
    const openai::Reply& reply = reply_.emplace(request, model.language->text != nullptr);
    bell_ = std::make_shared<Bell>();
    for (CompletionRequest& choice : request.choices) {
      choice.prompt.arrived = began_;
      if (model.timeout) choice.prompt.deadline = began_ + *model.timeout;
      silent_.insert(completions_.size());
      completions_.push_back(Completion::start({entry.model, model.language.get()}, std::move(choice),
                                               [bell = bell_] { bell->ring(); }));
    }
    while (request.streams ? !silent_.empty() : !reply.is_complete()) co_await await_updates();
    if (request.streams)
      co_return Response{.headers = "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n",
                         .type = "text/event-stream",
                         .streams = true};
    settle(std::nullopt);
    co_return Response{.body = {reply.whole()}};
  } catch (const std::exception& error) {
    settle(code_of(error));
    throw;
  }
}

Task<> CompletionExchange::await_updates() {
  {
    const Client::Served served(*channel_.client());
    channel_.begin_waiting([this] { std::ranges::for_each(completions_, &Completion::cancel); });
    const auto wait = [this](std::function<void()> resume) { bell_->await(std::move(resume)); };
    co_await await_callback<>(channel_.executor(), wait);
    channel_.end_waiting();
  }
  for (std::size_t choice = 0; reply_ && choice < completions_.size(); ++choice) {
    const Completion::Update update = completions_[choice]->take();
    if (update.error) throw Error(*update.error);
    if (update.empty()) continue;
    silent_.erase(choice);
    events_ += reply_->add(choice, update);
  }
}

Task<std::string> CompletionExchange::more() {
  if (has_ended_ || !reply_) co_return std::string();
  const openai::Reply& reply = *reply_;
  try {
    while (events_.empty() && !reply.is_complete()) co_await await_updates();
    has_ended_ = reply.is_complete();
    if (has_ended_) {
      settle(std::nullopt);
      events_ += reply.last_events();
    }
  } catch (const Error& error) {
    log::failed_request(error);
    settle(error.code());
    has_ended_ = true;
    events_ += openai::event(openai::error_body(error));
  }
  co_return std::exchange(events_, {});
}

}  // namespace sluice
