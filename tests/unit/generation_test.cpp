#include <random>
#include <set>

#include "decoder/kv_cache.h"
#include "decoder/sampler.h"
#include "generation/stop_strings.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

TEST(StopStrings, PiecesOfAnySizeGiveTheTextBeforeTheFirstStopThatIsWhole) {
  std::mt19937 random(1);
  const auto word = [&](std::size_t longest) {
    std::string text(1 + (random() % longest), ' ');
    std::ranges::generate(text, [&] { return static_cast<char>('a' + (random() % 3)); });
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::array stops{word(5), word(5)};
    StopStrings filter({stops.begin(), stops.end()});
    std::string given;
    std::string told;
    const auto first_stop = [&] { return std::min(given.find(stops[0]), given.find(stops[1])); };
    while (given.size() < 20 && first_stop() == std::string::npos) {
      const std::string piece = word(3);
      given += piece;
      told += filter.add(piece);
      ASSERT_EQ(filter.has_stopped(), first_stop() != std::string::npos);
    }
    ASSERT_EQ(told + filter.rest(), given.substr(0, first_stop()));
  }
}

// A sequence that is rebuilt, or batched otherwise, has logits that differ by about this much.
TEST(Sampler, RoundingInTheLogitsSeldomChangesTheToken) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> logits(5000);
  std::ranges::generate(logits, [&] { return 2 * normal(random); });
  std::vector<float> rounded = logits;
  for (float& logit : rounded) logit += 1e-3F * normal(random);
  int changed = 0;
  std::set<std::int64_t> tokens;
  for (std::uint64_t position = 0; position < 300; ++position) {
    const std::int64_t token = *tokens.insert(sample_token(logits, {.temperature = 1}, position)).first;
    if (sample_token(rounded, {.temperature = 1}, position) != token) ++changed;
  }
  EXPECT_LE(changed, 3);
  EXPECT_GT(tokens.size(), 120U);
}

constexpr std::int64_t kHeads = 2;

KvCache cache_of(KvCache::Layout layout, std::uint64_t max_tokens) {
  const TensorSpec spec{"past", DataType::kInt64, std::vector<Dim>{{}, {kHeads}, {}, {1}}};
  return {{spec}, layout, {max_tokens * kHeads * sizeof(std::int64_t), std::chrono::hours(1)}};
}

// Stands in for attention, and gives how many positions of the past do not hold what it wrote there.
int run_step(KvCache& cache, KvCache::Layout layout, const std::vector<StepRow>& rows) {
  const Tensor past = cache.lend(rows).front();
  const std::int64_t width = past.shape()[2];
  const bool is_in_place = layout == KvCache::Layout::kInPlace;
  const std::int64_t new_width = is_in_place ? width : width + rows.front().count;
  const Tensor present =
      is_in_place ? past : Tensor::allocate(DataType::kInt64, {std::ssize(rows), kHeads, new_width, 1});
  int wrong = 0;
  for (std::int64_t line = 0; line < std::ssize(rows) * kHeads; ++line) {
    const StepRow& row = rows[line / kHeads];
    const std::int64_t padding = layout == KvCache::Layout::kToEnd ? width - row.past : 0;
    for (std::int64_t at = 0; at < row.past + row.count; ++at) {
      const auto value = static_cast<std::int64_t>((((row.cache * 10'000) + at) * kHeads) + (line % kHeads));
      if (at < row.past && past.elements<std::int64_t>()[(line * width) + padding + at] != value) ++wrong;
      present.elements<std::int64_t>()[(line * new_width) + padding + at] = value;
    }
  }
  cache.keep(rows, {present});
  return wrong;
}

class KvCacheTest : public testing::TestWithParam<KvCache::Layout> {};

TEST_P(KvCacheTest, EachRowGetsItsOwnPastWhileSequencesJoinLeaveAndChangeRows) {
  std::mt19937 random(1);
  KvCache cache = cache_of(GetParam(), 1'000'000);
  std::vector<StepRow> open;
  for (std::uint64_t step = 1; step <= 1500; ++step) {
    if (open.empty() || (open.size() < 12 && random() % 16 == 0)) open.push_back({.cache = step});
    if (random() % 8 == 0) std::ranges::shuffle(open, random);
    const bool is_chunk =
        random() % 8 == 0 || std::ranges::any_of(open, [](const StepRow& row) { return row.past == 0; });
    const std::span<StepRow> rows =
        is_chunk ? std::span(&*std::ranges::min_element(open, {}, &StepRow::past), 1)
                 : std::span(open).first(random() % 4 == 0 ? 1 + (random() % open.size()) : open.size());
    const auto count = static_cast<std::int64_t>(is_chunk ? 1 + (random() % 64) : 1);
    for (StepRow& row : rows) row.count = count;
    ASSERT_EQ(run_step(cache, GetParam(), {rows.begin(), rows.end()}), 0) << step;
    for (StepRow& row : rows) row.past += count;
    if (random() % 20 == 0) {
      cache.drop(open.front().cache);
      open.erase(open.begin());
    }
  }
  for (const StepRow& row : open) cache.drop(row.cache);
  EXPECT_EQ(cache.bytes(), 0U);
}

TEST_P(KvCacheTest, ACacheThatMadeWayOrMissedAStepIsNeverContinued) {
  KvCache cache = cache_of(GetParam(), 10);
  EXPECT_EQ(run_step(cache, GetParam(), {{.cache = 1, .count = 6}}), 0);
  EXPECT_EQ(run_step(cache, GetParam(), {{.cache = 2, .count = 6}}), 0);
  EXPECT_THROW(run_step(cache, GetParam(), {{.cache = 1, .past = 6, .count = 1}}), Error);
  EXPECT_THROW(run_step(cache, GetParam(), {{.cache = 2, .past = 7, .count = 1}}), Error);
  EXPECT_THROW(run_step(cache, GetParam(), {{.cache = 2, .past = 6, .count = 5}}), Error);
  EXPECT_EQ(run_step(cache, GetParam(), {{.cache = 2, .past = 6, .count = 4}}), 0);
}

INSTANTIATE_TEST_SUITE_P(Layouts, KvCacheTest,
                         testing::Values(KvCache::Layout::kInPlace, KvCache::Layout::kFromStart,
                                         KvCache::Layout::kToEnd));

}  // namespace
}  // namespace sluice::test
