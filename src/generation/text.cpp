#include "generation/text.h"

#include "base/files.h"

namespace sluice {
namespace {

constexpr std::string_view kTextScript =
#include "generation/text_stage.py.inc"
    ;

constexpr std::size_t kMostPrompts = 512;
constexpr std::chrono::seconds kLongestJob{60};  // a template is a program

}  // namespace

std::filesystem::path write_text_pipeline(const Language& language, const ScratchDir& folder) {
  Json stage{
      {"python", "text_stage.py:Text"}, {"files", Json::array()}, {"inputs", {{"jobs", "input.jobs"}}}};
  write_file(folder.path() / "text_stage.py", kTextScript);
  for (const auto& [name, contents] : language.text_files) {
    write_file(folder.path() / name, contents);
    stage["files"].push_back(name);
  }
  std::filesystem::path file = folder.path() / "text.yaml";
  write_file(file, dump({{"stages", {{"text", stage}}}, {"outputs", {{"replies", "text.replies"}}}}));
  return file;
}

void TextStage::encode(Json job, Done done) {
  if (++prompts_ > kMostPrompts) {
    --prompts_;
    fail(ErrorCode::kOverloaded, "too many prompts wait for the tokenizer; retry later");
  }
  run(std::make_shared<Jobs>(Json::array({std::move(job)}), std::vector{std::move(done)}), 1,
      [this] { --prompts_; });
}

void TextStage::decode(Json job, Done done) {
  {
    const Lock lock(mutex_);
    waiting_.list.push_back(std::move(job));
    waiting_.callbacks.push_back(std::move(done));
    if (std::exchange(is_decoding_, true)) return;
  }
  decode_waiting();
}

// It tries twice, so that a Python process that is killed ends no stream.
void TextStage::decode_waiting() {
  std::shared_ptr<Jobs> jobs;
  {
    const Lock lock(mutex_);
    is_decoding_ = !waiting_.callbacks.empty();
    if (!is_decoding_) return;
    jobs = std::make_shared<Jobs>(std::exchange(waiting_, {}));
  }
  run(jobs, 2, [this] { decode_waiting(); });
}

void TextStage::run(const std::shared_ptr<Jobs>& jobs, int attempts, const std::function<void()>& then) {
  Tensor request = Tensor::allocate(DataType::kBytes, {1});
  request.elements<std::string>().front() = dump(jobs->list);
  const auto answered = [this, jobs, attempts, then](Answer answer) {
    if (answer.error && attempts > 1) return run(jobs, attempts - 1, then);
    std::vector<JsonValue> replies;
    try {
      if (!answer.error)
        replies = JsonValue::parse(answer.outputs.at(0).elements<std::string>().front()).items();
    } catch (const std::exception& error) {
      answer.error = Error(ErrorCode::kInternal, error.what());
    }
    for (std::size_t i = 0; i < jobs->callbacks.size(); ++i)
      jobs->callbacks[i](i < replies.size() ? std::optional(replies[i]) : std::nullopt, answer.error);
    then();
  };
  batcher_.submit({std::move(request)}, answered, Clock::now() + kLongestJob);
}

}  // namespace sluice
