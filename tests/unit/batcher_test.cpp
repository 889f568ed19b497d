#include "scheduler/batcher.h"

#include <latch>
#include <random>

#include "deployment/core_shares.h"
#include "scheduler/near_lengths.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr std::uint64_t kPoison = 13;

struct FutureRequest final : Request {
  void answer(Answer given, BatchRows /*batch*/) override {
    promise.set_value(std::move(given));
  }  // throws if twice

  std::optional<ErrorCode> code() const {
    return future.get().error ? std::optional(future.get().error->code()) : std::nullopt;
  }

  std::promise<Answer> promise;
  std::shared_future<Answer> future = promise.get_future();
};

// Two stages that each add one. The first waits at a gate, and fails on a poisoned row.
class BatcherTest : public testing::Test {
 public:
  void open(const Batcher::Options& options, std::size_t second_core = 0) {
    const auto add_one = [](std::span<const Tensor> in, std::span<Tensor> out) {
      out[0] = Tensor::allocate(in[0].type(), in[0].shape());
      std::ranges::transform(in[0].elements<std::uint64_t>(), out[0].elements<std::uint64_t>().begin(),
                             [](auto x) { return x + 1; });
    };
    Flow flow{.input_count = 1, .outputs = {2}};
    add_stage(flow, {0}, {1}, {core(0)}, [=, this](auto in, auto out) {
      ++first_runs;
      gate.wait();
      if (std::ranges::count(in[0].template elements<std::uint64_t>(), kPoison) > 0) fail("poison");
      add_one(in, out);
    });
    add_stage(flow, {1}, {2}, {core(second_core)}, [=, this](auto in, auto out) {
      second_rows.push_back(in[0].shape()[0]);
      if (holds_second) second_gate.wait();
      add_one(in, out);
    });
    batcher = std::make_unique<Batcher>(std::make_unique<Scheduler>(std::move(flow)), options);
  }

  std::shared_ptr<FutureRequest> send(std::uint64_t value, const Shape& shape = {1, 1},
                                      Clock::time_point deadline = kNever) const {
    auto request = std::make_shared<FutureRequest>();
    std::ranges::fill(
        request->inputs.emplace_back(Tensor::allocate(DataType::kUint64, shape)).elements<std::uint64_t>(),
        value);
    request->keeps_inputs = true;
    request->deadline = deadline;
    batcher->submit(request);
    return request;
  }

  static void expect_own_answer(const FutureRequest& request) {
    ASSERT_EQ(request.code(), std::nullopt);
    const Tensor& output = request.future.get().outputs.at(0);
    EXPECT_EQ(output.shape(), request.inputs[0].shape());
    EXPECT_EQ(std::ranges::count(output.elements<std::uint64_t>(), value_of(request.inputs[0]) + 2),
              output.size());
  }

  std::latch gate{1};
  std::latch second_gate{1};
  bool holds_second = false;
  std::atomic<int> first_runs = 0;
  std::vector<std::int64_t> second_rows;
  std::unique_ptr<Batcher> batcher;
};

TEST_F(BatcherTest, JoinsOnlyRequestsOfOneShapeUpToTheLimit) {
  open({.queue = 9, .max_batch = 4, .max_batch_delay = 1h});
  gate.count_down();
  const std::array requests{send(1, {1, 2}), send(2, {2, 3}), send(3, {3, 2}), send(4, {2, 3}),
                            send(5, {7, 2})};
  for (const auto& request : requests) expect_own_answer(*request);
  EXPECT_THAT(second_rows, ElementsAre(4, 4, 7));
}

TEST_F(BatcherTest, ABatchThatIsNotFullLeavesAfterItsDelayOrAtTheEnd) {
  gate.count_down();
  open({.queue = 9, .max_batch = 4, .max_batch_delay = 1ms});
  expect_own_answer(*send(1));
  open({.queue = 9, .max_batch = 4, .max_batch_delay = 1h});
  const auto request = send(2);
  batcher.reset();
  expect_own_answer(*request);
}

TEST_F(BatcherTest, AFullBatchOvertakesOneThatStillGathers) {
  gate.count_down();
  open({.queue = 9, .max_batch = 4, .max_batch_delay = 1h});
  const std::array requests{send(1, {1, 3}), send(2, {2, 5}), send(3, {2, 5})};
  expect_own_answer(*requests[2]);
  batcher->hurry();
  expect_own_answer(*requests[0]);
  EXPECT_THAT(second_rows, ElementsAre(4, 1));
}

TEST_F(BatcherTest, RequestsGoOnGatheringWhileEveryThreadIsBusy) {
  open({.queue = 9, .max_batch = 8});
  const std::array requests{send(1), send(2), send(3), send(4), send(5)};
  gate.count_down();
  for (const auto& request : requests) expect_own_answer(*request);
  EXPECT_THAT(second_rows, ElementsAre(1, 4));
}

TEST(NearLengths, ChoosesTheBatchThatPadsLeastForItsSize) {
  const std::vector<PaddedRequest> requests{{500}, {11}, {200}, {12}, {10}, {201}};
  EXPECT_THAT(choose_near_lengths(requests, 8, false), ElementsAre(1, 3, 4));
  EXPECT_THAT(choose_near_lengths(requests, 8, true), ElementsAre(0));
}

TEST(NearLengths, AnyChoiceFitsAndHasTheOldestIfAsked) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const std::size_t max_rows = 4 + (random() % 12);
    std::vector<PaddedRequest> requests(1 + (random() % 20));
    for (PaddedRequest& request : requests) request = {1 + (random() % 80), 1 + (random() % 3)};
    const bool with_oldest = round % 2 == 0;
    const std::vector<std::size_t> chosen = choose_near_lengths(requests, max_rows, with_oldest);
    ASSERT_FALSE(chosen.empty()) << round;
    EXPECT_TRUE(!with_oldest || chosen.front() == 0) << round;
    EXPECT_EQ(std::ranges::adjacent_find(chosen, std::greater_equal()), chosen.end()) << round;
    std::size_t rows = 0;
    for (const std::size_t i : chosen) rows += requests.at(i).rows;
    EXPECT_LE(rows, max_rows) << round;
  }
}

TEST_F(BatcherTest, ABadOrCancelledMemberHarmsNoOther) {
  open({.queue = 9, .max_batch = 4, .max_batch_delay = 1h});
  const std::array requests{send(1), send(kPoison), send(3), send(4)};
  batcher->cancel(*requests[2]);
  gate.count_down();
  expect_own_answer(*requests[0]);
  EXPECT_EQ(requests[1]->code(), ErrorCode::kInvalid);
  EXPECT_EQ(requests[2]->code(), ErrorCode::kCancelled);
  expect_own_answer(*requests[3]);
}

TEST_F(BatcherTest, RequestsLeaveAtOnceAndTheirRunsGoNoFurther) {
  open({.queue = 2});
  std::vector<std::shared_ptr<FutureRequest>> inside;
  while (inside.size() < batcher->runner().traits().credits) inside.push_back(send(1));
  const auto cancelled = send(2);
  EXPECT_EQ(send(3, {1, 1}, Clock::now() + 5ms)->code(), ErrorCode::kDeadline);
  const auto kept = send(4);
  EXPECT_EQ(send(5)->code(), ErrorCode::kOverloaded);
  batcher->cancel(*cancelled);
  EXPECT_EQ(cancelled->code(), ErrorCode::kCancelled);

  while (first_runs == 0) std::this_thread::yield();
  for (const auto& request : inside) batcher->cancel(*request);
  for (const auto& request : inside) EXPECT_EQ(request->code(), ErrorCode::kCancelled);
  gate.count_down();
  expect_own_answer(*kept);
  EXPECT_EQ(first_runs, 2);
  EXPECT_EQ(second_rows.size(), 1);
}

TEST_F(BatcherTest, DelaysAndDeadlinesFollowTheInjectedClock) {
  ManualClock clock;
  open({.queue = 9, .max_batch = 4, .max_batch_delay = 1h});
  const auto late = send(1, {1, 1}, Clock::now() + 2h);
  clock.advance(59min);
  EXPECT_EQ(batcher->waiting(), 1);
  clock.advance(1min);
  while (first_runs == 0) std::this_thread::yield();
  clock.advance(1h);
  EXPECT_EQ(late->code(), ErrorCode::kDeadline) << "while its first stage still runs";
  gate.count_down();
  batcher.reset();
  EXPECT_THAT(second_rows, testing::IsEmpty());
}

TEST_F(BatcherTest, AStageBeforeTheBottleneckIsBlockedAndNotStarved) {
  if (allowed_cpus().size() < 2) GTEST_SKIP() << "needs two CPUs";
  holds_second = true;
  open({.queue = 1}, 1);
  const std::size_t credits = batcher->runner().traits().credits;
  for (std::size_t i = 0; i <= credits; ++i) send(1);
  gate.count_down();
  while (batcher->runner().counters()[0].runs < credits) std::this_thread::yield();
  const StageCounters before = batcher->runner().counters()[0];
  std::this_thread::sleep_for(1ms);
  const StageCounters after = batcher->runner().counters()[0];
  EXPECT_GT(after.blocked, before.blocked);
  EXPECT_EQ(after.starved, before.starved);
  second_gate.count_down();
}

TEST_F(BatcherTest, UnderRandomTrafficEachRequestGetsItsOwnAnswerOnce) {
  gate.count_down();
  open({.queue = 12, .max_batch = 5, .max_batch_delay = 50us}, 1);
  std::atomic<int> answered = 0;
  const auto client = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 150; ++round) {
      std::vector<std::shared_ptr<FutureRequest>> burst;
      for (std::size_t count = 1 + (random() % 12); burst.size() < count;) {
        const Shape shape{static_cast<std::int64_t>(1 + (random() % 3)),
                          static_cast<std::int64_t>(1 + (random() % 2))};
        burst.push_back(
            send(random() % 40, shape,
                 random() % 8 == 0 ? Clock::now() + std::chrono::microseconds(random() % 300) : kNever));
      }
      const FutureRequest* const cancelled = burst[random() % burst.size()].get();
      for (const auto& request : burst) {
        if (request.get() == cancelled) batcher->cancel(*request);
        const auto code = request->code();
        if (!code) expect_own_answer(*request);
        answered += code ? 0 : 1;
        EXPECT_TRUE(!code || code == ErrorCode::kOverloaded ||
                    (code == ErrorCode::kCancelled && request.get() == cancelled) ||
                    (code == ErrorCode::kDeadline && request->deadline != kNever) ||
                    (code == ErrorCode::kInvalid && value_of(request->inputs[0]) == kPoison));
      }
    }
  };
  std::array clients{std::jthread(client, 1), std::jthread(client, 2), std::jthread(client, 3)};
  for (std::jthread& thread : clients) thread.join();
  EXPECT_GT(answered, 100);
}

TEST(CoreShares, FreeCoresAreSplitAndOtherwiseTheLeastUsedAreShared) {
  using Shares = std::vector<CpuList>;
  EXPECT_EQ(share_cores({0, 1, 2, 3, 4, 5}, {{1}}, 2), (Shares{{0, 2, 3}, {4, 5}}));
  EXPECT_EQ(share_cores({0, 1}, {}, 3), (Shares{{0}, {1}, {0}}));
  EXPECT_EQ(share_cores({0, 1, 2, 3, 4, 5}, {{0, 1, 2, 3, 4, 5}, {0, 1}}, 1), (Shares{{2, 3}}));
}

TEST(CoreShares, AModelThatNeedsNoCoresLeavesTheMachineToAnother) {
  using Shares = std::vector<CpuList>;
  EXPECT_EQ(place_models({{}, {.wants_a_share = true}}, {{}}), Shares(2));
  EXPECT_THAT(place_models({{.chosen = {allowed_cpus()[0]}}, {.wants_a_share = true}}, {}).at(1),
              testing::Not(testing::IsEmpty()));
}

}  // namespace
}  // namespace sluice::test
