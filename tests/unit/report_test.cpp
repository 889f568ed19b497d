#include <thread>

#include "profiler/load.h"
#include "profiler/report/profile.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::HasSubstr;

Clock::time_point at_ms(int milliseconds) {
  return Clock::time_point(std::chrono::hours(1) + std::chrono::milliseconds(milliseconds));
}

Run run_at(std::uint64_t request, int queued, int began, int ended, bool then_blocked = false) {
  return {request, at_ms(queued), at_ms(began), at_ms(ended), {}, 100, 10, then_blocked};
}

// The second stage is the slower, and is in its third run when the history is taken.
History two_stages(int second_cpu) {
  return {
      {{.name = "first",
        .replicas = {{Device({0}),
                      {run_at(0, 0, 0, 10), run_at(1, 0, 10, 20), run_at(2, 0, 20, 30, true)},
                      at_ms(0)}}},
       {.name = "second",
        .replicas =
            {{Device({second_cpu}), {run_at(0, 10, 10, 40), run_at(1, 20, 40, 90)}, at_ms(0), at_ms(90)}}}},
      at_ms(100)};
}

TEST(Report, AccountsForAllOfEachStagesTime) {
  const Profile profile = recent_profile(two_stages(1));
  const StageProfile& first = profile.stages[0];
  const StageProfile& second = profile.stages[1];
  EXPECT_NEAR(first.busy, 0.3, 1e-9);
  EXPECT_NEAR(first.blocked, 0.7, 1e-9);
  EXPECT_NEAR(first.queue_depth, 0.3, 1e-9);
  EXPECT_NEAR(first.rate, 30, 1e-9);
  EXPECT_NEAR(second.busy, 0.9, 1e-9);
  EXPECT_NEAR(second.starved, 0.1, 1e-9);
  EXPECT_NEAR(second.service_ms.mean, 40, 1e-9);
  EXPECT_NEAR(second.service_ms.deviation, 10, 1e-6);
  EXPECT_NEAR(second.capacity, 25, 1e-9);
  EXPECT_EQ(second.bytes_in, 100);
  EXPECT_EQ(profile.requests, 2);
  EXPECT_NEAR(profile.latency_ms.max, 90, 1e-9);
  EXPECT_EQ(profile.bottleneck().name, "second");
}

TEST(Report, AdvisesByTheCause) {
  EXPECT_THAT(advise(recent_profile(two_stages(1))), HasSubstr("'second' holds the others back"));
  History history = two_stages(1);
  history.stages.erase(history.stages.begin());
  EXPECT_THAT(advise(recent_profile(history)), HasSubstr("evenly loaded"));
  history.stages[0].replicas[0].running_since = kNever;
  history.taken = at_ms(1000);
  EXPECT_THAT(advise(recent_profile(history)), HasSubstr("No core is busier than 8%"));
}

// Moving the light stage away would gain nothing.
TEST(Report, PromisesWhatItsPlacementGives) {
  const auto stage = [](const char* name, int cpu, double milliseconds) {
    return StageProfile{.name = name,
                        .devices = {Device({cpu})},
                        .capacity = 1000 / milliseconds,
                        .service_ms = {.mean = milliseconds},
                        .busy = milliseconds / 250};
  };
  Profile profile{.throughput = 4,
                  .stages = {stage("heavy", 0, 249.93), stage("light", 0, 0.07), stage("other", 1, 0.07)}};
  EXPECT_THAT(advise(profile), HasSubstr("For about 8.0 requests/s, give 'heavy' `device: [cpu:0, cpu:1]`"));
  profile.stages.back().devices = {Device::gpu(Device::Kind::kCuda, 0)};
  EXPECT_THAT(advise(profile), testing::Not(HasSubstr("requests/s")));
}

Flow echo_flow(const std::function<void()>& work) {
  Flow flow{.input_count = 1, .outputs = {1}};
  add_stage(flow, {0}, {1}, {core(0)}, [work](auto inputs, auto outputs) {
    work();
    outputs[0] = inputs[0];
  });
  return flow;
}

TEST(History, KeepsTheLatestRunsInOrder) {
  Batcher batcher = run_flow(echo_flow([] {}), 0);
  batcher.runner().reset_counters(3);
  for (int i = 0; i < 8; ++i) batcher.run({number(1)});
  const History::Replica replica = batcher.runner().history().stages[0].replicas[0];
  EXPECT_THAT(replica.runs, testing::ElementsAre(testing::Field(&sluice::Run::request, 5),
                                                 testing::Field(&sluice::Run::request, 6),
                                                 testing::Field(&sluice::Run::request, 7)));
  EXPECT_LE(replica.complete_since, replica.runs.front().began);
  EXPECT_EQ(replica.runs.back().bytes_out, 8);
}

// A sender that waited for answers would send a few dozen at most, each with a latency of about one run.
TEST(OpenLoop, KeepsSendingAndCountsTheWait) {
  Batcher batcher =
      run_flow(echo_flow([] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }), kLoadQueueLimit);
  const Profile profile = profile_open_loop(batcher, {{number(1)}, std::chrono::milliseconds(100)}, 5000);
  EXPECT_NEAR(static_cast<double>(profile.requests + profile.unfinished), 500, 70);
  EXPECT_GT(profile.unfinished, profile.requests);
  EXPECT_THAT(advise(profile), HasSubstr("Offer less"));
  EXPECT_GT(profile.latency_ms.median, profile.stages[0].service_ms.min);
  // A run may end just as its request is given up.
  EXPECT_LE(profile.history.stages[0].replicas[0].runs.size() - profile.requests,
            batcher.runner().traits().credits);
}

}  // namespace
}  // namespace sluice::test
