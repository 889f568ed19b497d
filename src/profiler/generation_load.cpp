#include "profiler/generation_load.h"

#include "profiler/report/documents.h"

namespace sluice {
namespace {

// Its listeners may be called after the measurement has ended. They note when the window begins and ends,
// since the thread that waits for them may wake much later.
struct TokenLog {
  Mutex mutex;
  Condition changed;
  std::vector<std::vector<Clock::time_point>> times SLUICE_GUARDED_BY(mutex);  // by sequence
  std::size_t decoding SLUICE_GUARDED_BY(mutex) = 0;
  std::size_t tokens_in_window SLUICE_GUARDED_BY(mutex) = 0;
  Clock::time_point began SLUICE_GUARDED_BY(mutex) = kNever;  // when all were decoding
  Clock::time_point ended SLUICE_GUARDED_BY(mutex) = kNever;  // at the latest, with the first sequence
  std::optional<Error> error SLUICE_GUARDED_BY(mutex);

  void add(std::size_t sequence, const Progress& progress) {
    const Lock lock(mutex);
    if (ended != kNever) return;
    const Clock::time_point now = Clock::now();
    if (progress.token && times[sequence].empty()) ++decoding;
    if (progress.token) times[sequence].push_back(now);
    if (progress.token && began != kNever) ++tokens_in_window;
    error = progress.error;
    if (progress.finish || error) {
      ended = now;
    } else if (began == kNever && decoding == times.size()) {
      began = now;
    }
    if (tokens_in_window == 1 || ended != kNever) changed.notify_one();
  }
};

}  // namespace

Profile profile_generation(Generator& generator, Runner& runner, const GenerationLoad& load, Json& figures) {
  const auto log = std::make_shared<TokenLog>();
  TokenLog& tokens = *log;
  std::vector<std::uint64_t> ids;
  const Clock::time_point asked = Clock::now();
  const Lock lock(tokens.mutex);
  tokens.times.resize(load.sequences);
  std::minstd_rand random;
  for (std::size_t sequence = 0; sequence < load.sequences; ++sequence) {
    Prompt prompt{.tokens = std::vector<std::int64_t>(load.prompt_tokens), .ignores_end = true};
    std::ranges::generate(prompt.tokens, [&] { return random() % generator.vocabulary(); });
    const Unlock unlocked(tokens.mutex);
    ids.push_back(generator.start(
        std::move(prompt), [log, sequence](const Progress& progress) { log->add(sequence, progress); }));
  }
  while (tokens.tokens_in_window == 0 && tokens.ended == kNever) tokens.changed.wait(tokens.mutex);
  const Clock::time_point began = tokens.began != kNever ? tokens.began : asked;
  while (tokens.ended == kNever && tokens.changed.wait_until(tokens.mutex, began + load.duration)) continue;
  if (tokens.error) throw Error(*tokens.error);
  const Clock::time_point ended = tokens.ended = std::min(tokens.ended, Clock::now());

  Samples first;
  Samples between;
  for (const std::vector<Clock::time_point>& times : tokens.times) {
    if (!times.empty()) first.add(milliseconds_of(times.front() - asked));
    for (std::size_t i = 1; i < times.size(); ++i) {
      if (times[i] > began) between.add(milliseconds_of(times[i] - times[i - 1]));
    }
  }
  const Unlock unlocked(tokens.mutex);
  Profile profile = recent_profile(runner.history(), ended - began);
  profile.concurrency = load.sequences;
  figures = generation_json(generator.counters());
  figures.update({{"tokens_per_second", static_cast<double>(between.count()) / seconds_of(ended - began)},
                  {"prompt_tokens_per_second",
                   1000 * static_cast<double>(first.count() * load.prompt_tokens) / first.summary().max},
                  {"first_token_ms", to_json(first.summary())},
                  {"between_tokens_ms", to_json(between.summary())}});
  for (const std::uint64_t id : ids) generator.cancel(id);
  return profile;
}

}  // namespace sluice
