#pragma once

#include "generation/generator.h"
#include "generation/stop_strings.h"
#include "generation/text.h"

namespace sluice {

// All that turns prompts into text.
struct LanguageModel {
  LanguageModel(Batcher& steps, const Pipeline& pipeline, const Generator::Options& options)
      : generator(steps, pipeline, options) {}

  std::unique_ptr<TextStage> text;
  std::string why_no_text;
  Generator generator;
};

struct CompletionRequest {
  Prompt prompt;  // with its tokens, unless it has one of the next two
  std::optional<std::string> text;
  Json messages;
  std::vector<std::string> stops;
  bool streams = false;  // otherwise its text may come all at once
};

// One prompt's way to its text. Without a tokenizer, that is the tokens' ids with spaces between.
// Thread-safe.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  struct Update {
    std::string text;  // whole characters
    std::vector<std::int64_t> tokens;
    std::optional<Finish> finish;
    std::optional<Error> error;
    std::size_t prompt_tokens = 0;

    void add(const Update& later) {
      text += later.text;
      tokens.insert(tokens.end(), later.tokens.begin(), later.tokens.end());
      finish = later.finish;
      prompt_tokens = later.prompt_tokens;
    }

    bool is_last() const { return finish || error; }
    bool empty() const { return tokens.empty() && text.empty() && !is_last(); }
  };

  // `news` is called on any thread when there is an update, and must not block. The pointer to the model is
  // held until the completion is gone. Throws if the request is refused at once.
  static std::shared_ptr<Completion> start(std::shared_ptr<LanguageModel> model, CompletionRequest request,
                                           std::function<void()> news);

  // What has come since the last call.
  Update take();
  void cancel();

  Completion(std::shared_ptr<LanguageModel> model, const CompletionRequest& request,
             std::function<void()> news);

 private:
  void encode(CompletionRequest request);
  void generate(Prompt prompt, bool continues_text);
  void on_progress(const Progress& progress);
  void on_decoded(const JsonValue& reply);
  void decode() SLUICE_REQUIRES(mutex_);
  void tell(std::string_view piece, bool adds_token) SLUICE_REQUIRES(mutex_);
  void finish_if_all_is_told() SLUICE_REQUIRES(mutex_);
  void fail_with(const Error& error);
  void announce();

  const std::shared_ptr<LanguageModel> model_;
  const std::function<void()> news_;
  const bool decodes_as_it_goes_;

  Mutex mutex_;
  StopStrings stops_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t sequence_ SLUICE_GUARDED_BY(mutex_) = 0;  // while it generates
  std::vector<std::int64_t> window_
      SLUICE_GUARDED_BY(mutex_);                     // the latest tokens, as the text stage wants them
  std::size_t known_ SLUICE_GUARDED_BY(mutex_) = 0;  // of those, the ones whose text is whole
  std::size_t told_ SLUICE_GUARDED_BY(mutex_) = 0;   // and the ones that have been in an update
  std::size_t token_count_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::optional<std::int64_t> end_token_ SLUICE_GUARDED_BY(mutex_);  // it has no text
  std::optional<Finish> finish_ SLUICE_GUARDED_BY(mutex_);
  bool is_decoding_ SLUICE_GUARDED_BY(mutex_) = false;
  bool is_over_ SLUICE_GUARDED_BY(mutex_) = false;
  Update update_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice
