#pragma once

#include "base/json.h"
#include "base/json_value.h"
#include "base/scratch_dir.h"
#include "pipeline/language.h"
#include "scheduler/batcher.h"

namespace sluice {

// Writes a pipeline of one Python stage, which does the jobs of text_stage.py. Returns its file.
std::filesystem::path write_text_pipeline(const Language& language, const ScratchDir& folder);

// Gives that pipeline its jobs. Thread-safe.
class TextStage {
 public:
  // It gets the reply or an error, once, on any thread. It must not throw.
  using Done = std::function<void(const std::optional<JsonValue>& reply, const std::optional<Error>& error)>;

  explicit TextStage(std::unique_ptr<Batcher> running) : batcher_(*running), running_(std::move(running)) {}

  // A prompt goes alone, so that a bad one fails no other. Throws if too many are waiting.
  void encode(Json job, Done done);

  // Those that come while others are decoded go together.
  void decode(Json job, Done done);

 private:
  struct Jobs {
    Json list = Json::array();
    std::vector<Done> callbacks;
  };

  void run(const std::shared_ptr<Jobs>& jobs, int attempts, const std::function<void()>& then);
  void decode_waiting();

  Batcher& batcher_;
  Mutex mutex_;
  Jobs waiting_ SLUICE_GUARDED_BY(mutex_);
  bool is_decoding_ SLUICE_GUARDED_BY(mutex_) = false;
  std::atomic<std::size_t> prompts_ = 0;
  std::unique_ptr<Batcher> running_;  // last, since it waits for the callbacks
};

}  // namespace sluice
