#include "generation/completion.h"

namespace sluice {
namespace {

constexpr std::size_t kMostBytesOfAToken = 256;  // so that a text far past the context is refused unread

}  // namespace

Completion::Completion(std::shared_ptr<LanguageModel> model, const CompletionRequest& request,
                       std::function<void()> news)
    : model_(std::move(model)),
      news_(std::move(news)),
      decodes_as_it_goes_(request.streams || !request.stops.empty()),
      stops_(request.stops) {}

std::shared_ptr<Completion> Completion::start(std::shared_ptr<LanguageModel> model, CompletionRequest request,
                                              std::function<void()> news) {
  auto completion = std::make_shared<Completion>(std::move(model), request, std::move(news));
  if (request.text || !request.messages.is_null()) {
    completion->encode(std::move(request));
  } else {
    completion->generate(std::move(request.prompt), true);
  }
  return completion;
}

void Completion::encode(CompletionRequest request) {
  if (!model_->text) fail("the model takes token ids alone: {}", model_->why_no_text);
  model_->generator.require_room();
  Json job = request.text ? Json{{"text", std::move(*request.text)}}
                          : Json{{"messages", std::move(request.messages)}};
  if (const std::size_t context = model_->generator.context();
      dump(job).size() > kMostBytesOfAToken * context)
    fail("the prompt is far longer than the model's context of {} tokens; shorten it", context);
  model_->text->encode(
      std::move(job),
      [self = shared_from_this(), prompt = std::move(request.prompt), is_text = request.text.has_value()](
          const std::optional<JsonValue>& reply, const std::optional<Error>& error) mutable {
        try {
          if (!reply) throw error.value_or(Error(ErrorCode::kInternal, "the tokenizer gave no reply"));
          if (const auto refusal = reply->find("error")) fail("{}", refusal->text());
          for (const JsonValue& token : reply->at("tokens").items()) prompt.tokens.push_back(token.as_int());
          self->generate(std::move(prompt), is_text);
        } catch (const std::exception& exception) {
          self->fail_with(as_error(exception));
        }
      });
}

// Some tokenizers drop the space that a text begins with, so the prompt's end comes before a continuation.
void Completion::generate(Prompt prompt, bool continues_text) {
  constexpr std::ptrdiff_t kContextTokens = 4;
  {
    const Lock lock(mutex_);
    if (is_over_) return;
    update_.prompt_tokens = prompt.tokens.size();
    if (continues_text)
      window_.assign(prompt.tokens.end() - std::min(kContextTokens, std::ssize(prompt.tokens)),
                     prompt.tokens.end());
    known_ = told_ = window_.size();
  }
  const std::uint64_t sequence = model_->generator.start(
      std::move(prompt),
      [self = shared_from_this()](const Progress& progress) { self->on_progress(progress); });
  {
    const Lock lock(mutex_);
    if (!finish_) sequence_ = sequence;
  }
  announce();
}

void Completion::on_progress(const Progress& progress) {
  if (progress.error) return fail_with(*progress.error);
  {
    const Lock lock(mutex_);
    if (is_over_) return;
    finish_ = progress.finish;
    if (finish_) sequence_ = 0;
    if (finish_ == Finish::kStop) {
      end_token_ = progress.token;
    } else {
      window_.push_back(progress.token.value_or(0));
    }
    if (!model_->text && told_ < window_.size())
      tell(fmt::format("{}{}", token_count_ > 0 ? " " : "", window_.back()), true);
    decode();
  }
  announce();
}

// Has the text stage decode what is new, unless it is at that already.
void Completion::decode() {
  if (is_over_ || is_decoding_ || !(finish_ || decodes_as_it_goes_)) return;
  if (!model_->text || (finish_ ? known_ : told_) == window_.size()) return finish_if_all_is_told();
  is_decoding_ = true;
  const bool ends = finish_.has_value();
  Json job{{"tokens", window_}, {"known", known_}, {"ends", ends}};
  const Unlock unlocked(mutex_);
  model_->text->decode(std::move(job), [self = shared_from_this()](const std::optional<JsonValue>& reply,
                                                                   const std::optional<Error>& error) {
    try {
      if (!reply) throw error.value_or(Error(ErrorCode::kInternal, "the tokenizer gave no reply"));
      self->on_decoded(*reply);
    } catch (const std::exception& exception) {
      self->fail_with(as_error(exception));
    }
  });
}

void Completion::on_decoded(const JsonValue& reply) {
  {
    const Lock lock(mutex_);
    is_decoding_ = false;
    std::size_t position = known_;
    for (const JsonValue& piece : reply.at("pieces").items()) {
      if (!is_over_) tell(piece.text(), position++ >= told_);
    }
    if (!is_over_) {
      const std::size_t start = std::min(reply.at("start").as_size(), told_);
      window_.erase(window_.begin(), window_.begin() + static_cast<std::ptrdiff_t>(start));
      known_ = reply.at("known").as_size() - start;
      told_ -= start;
      decode();
    }
  }
  announce();
}

void Completion::tell(std::string_view piece, bool adds_token) {
  if (adds_token) {
    update_.tokens.push_back(window_.at(told_++));
    ++token_count_;
  }
  update_.text += stops_.add(piece);
  if (!stops_.has_stopped()) return;
  update_.finish = Finish::kStop;
  is_over_ = true;
}

void Completion::finish_if_all_is_told() {
  if (!finish_) return;
  if (end_token_) update_.tokens.push_back(*end_token_);
  update_.text += stops_.rest();
  update_.finish = finish_;
  is_over_ = true;
}

void Completion::fail_with(const Error& error) {
  {
    const Lock lock(mutex_);
    if (!std::exchange(is_over_, true)) update_.error = error;
  }
  announce();
}

// Also ends a sequence whose completion is over.
void Completion::announce() {
  std::uint64_t unwanted = 0;
  bool has_news = false;
  {
    const Lock lock(mutex_);
    if (is_over_) unwanted = std::exchange(sequence_, 0);
    has_news = is_over_ || (decodes_as_it_goes_ && !update_.empty());
  }
  if (unwanted != 0) model_->generator.cancel(unwanted);
  if (has_news) news_();
}

Completion::Update Completion::take() {
  const Lock lock(mutex_);
  return std::exchange(update_, {.prompt_tokens = update_.prompt_tokens});
}

void Completion::cancel() {
  fail_with({ErrorCode::kCancelled, "the client gave up the request"});
}

}  // namespace sluice
