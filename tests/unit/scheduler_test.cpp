#include "scheduler/scheduler.h"

#include <sched.h>
#include <unistd.h>

#include <barrier>
#include <latch>
#include <thread>

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::HasSubstr;

void pass_on(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  outputs[0] = inputs[0];
}

Flow one_stage(const Body& body, const std::vector<Device>& devices = {core(0)}) {
  Flow flow{.input_count = 1, .outputs = {1}};
  add_stage(flow, {0}, {1}, devices, body);
  return flow;
}

TEST(Scheduler, TensorsMoveWithoutCopies) {
  Flow flow = one_stage(pass_on);
  add_stage(flow, {1}, {2}, {core(1)}, pass_on);
  flow.outputs = {2, 0};
  const Tensor input = number(7);
  const std::vector<Tensor> outputs = Scheduler(std::move(flow), 0).run({input});
  EXPECT_EQ(outputs.at(0).data(), input.data());
  EXPECT_EQ(outputs.at(1).data(), input.data());
}

TEST(Scheduler, TensorsAreReleasedAfterTheirLastReader) {
  std::vector<std::weak_ptr<void>> made;  // read by stage 1, by stage 2, and by none
  std::vector<std::vector<bool>> alive;
  const Body look = [&](auto /*inputs*/, std::span<Tensor> outputs) {
    alive.push_back({!made[0].expired(), !made[1].expired(), !made[2].expired()});
    outputs[0] = number(0);
  };
  Flow flow{.outputs = {5}};
  add_stage(flow, {}, {0, 1, 2}, {core(0)}, [&](auto /*inputs*/, std::span<Tensor> outputs) {
    for (Tensor& output : outputs) made.emplace_back((output = number(1)).data());
  });
  add_stage(flow, {0}, {3}, {core(1)}, look);
  add_stage(flow, {1, 3}, {4}, {core(0)}, look);
  add_stage(flow, {4}, {5}, {core(1)}, look);
  Scheduler(std::move(flow), 0).run({});
  EXPECT_EQ(alive, (std::vector<std::vector<bool>>{
                       {true, true, false}, {false, true, false}, {false, false, false}}));
}

// In the next two, each run waits for the other, so running them in turn would never end.
TEST(Scheduler, IndependentBranchesRunAtOnce) {
  if (allowed_cpus().size() < 2) GTEST_SKIP() << "needs two CPUs";
  std::barrier both(2);
  const Body meet = [&](auto inputs, auto outputs) {
    both.arrive_and_wait();
    pass_on(inputs, outputs);
  };
  Flow flow = one_stage(meet);
  add_stage(flow, {0}, {2}, {core(1)}, meet);
  flow.outputs = {1, 2};
  EXPECT_EQ(Scheduler(std::move(flow), 0).run({number(1)}).size(), 2);
}

TEST(Scheduler, ReplicasRunAtOnceOnTheirOwnCpus) {
  if (allowed_cpus().size() < 2) GTEST_SKIP() << "needs two CPUs";
  std::barrier both(2);
  const Body report_cpu = [&](auto /*inputs*/, std::span<Tensor> outputs) {
    both.arrive_and_wait();
    cpu_set_t mask{};
    sched_getaffinity(0, sizeof mask, &mask);
    outputs[0] = number(CPU_COUNT(&mask) == 1 ? sched_getcpu() : kMaxCpus);
  };
  Scheduler scheduler(one_stage(report_cpu, {core(0), core(1)}), 0);
  for (int round = 0; round < 50; ++round) {
    auto first = scheduler.submit({number(0)});
    const std::uint64_t second = value_of(scheduler.run({number(0)}).at(0));
    EXPECT_THAT((std::array{value_of(first.get().outputs.at(0)), second}),
                testing::UnorderedElementsAre(allowed_cpus()[0], allowed_cpus()[1]));
  }
}

void name_own_thread(std::span<const Tensor> /*inputs*/, std::span<Tensor> outputs) {
  outputs[0] = number(gettid());
}

TEST(Scheduler, StagesOnOneCoreShareAWorker) {
  Flow flow = one_stage(name_own_thread);
  add_stage(flow, {1}, {2}, {core(0)}, name_own_thread);
  flow.outputs = {1, 2};
  const std::vector<Tensor> threads = Scheduler(std::move(flow), 0).run({number(0)});
  EXPECT_EQ(value_of(threads.at(0)), value_of(threads.at(1)));
}

TEST(Scheduler, ASubmitterRunsOnlyStagesOfFixedCostThatItHasThePatienceFor) {
  for (const bool fixed_cost : {false, true}) {
    Flow flow{.input_count = 1, .outputs = {1, 2}};
    add_stage(flow, {0}, {1}, {core(0)}, name_own_thread, true);
    add_stage(flow, {1}, {2}, {core(1)}, name_own_thread, fixed_cost);
    Scheduler scheduler(std::move(flow), 0);
    const auto stages_run_here = [&](Clock::duration patience) {
      const auto promise = std::make_shared<std::promise<Answer>>();
      scheduler.submit(
          {number(0)}, [promise](Answer answer) { promise->set_value(std::move(answer)); }, nullptr,
          patience);
      return std::ranges::count(promise->get_future().get().outputs, gettid(), value_of);
    };
    EXPECT_EQ(stages_run_here(kEndlessPatience), 0) << "nothing has been measured yet";
    EXPECT_EQ(stages_run_here(kEndlessPatience), fixed_cost ? 2 : 0);
    EXPECT_EQ(stages_run_here({}), 0);
    for (const StageCounters& stage : scheduler.counters()) EXPECT_EQ(stage.runs, 3);
  }
}

TEST(Scheduler, ASubmitterPassesAndHelpsRequestsThatWaitForAWorker) {
  Flow flow{.input_count = 1, .outputs = {1}};
  add_stage(flow, {0}, {1}, {core(0)}, name_own_thread, true);
  Scheduler scheduler(std::move(flow), 0);
  std::latch held(1);
  std::latch released(1);
  scheduler.submit({number(0)}, [&](const Answer& /*any*/) {
    held.count_down();
    released.wait();
  });
  held.wait();

  std::vector<std::uint64_t> threads;
  const auto note_thread = [&](const Answer& answer) { threads.push_back(value_of(answer.outputs.at(0))); };
  scheduler.submit({number(0)}, note_thread);
  scheduler.help({});
  EXPECT_THAT(threads, testing::IsEmpty());
  scheduler.submit({number(0)}, note_thread, nullptr, kEndlessPatience);
  EXPECT_THAT(threads, testing::ElementsAre(gettid()));
  scheduler.help(kEndlessPatience);
  EXPECT_THAT(threads, testing::ElementsAre(gettid(), gettid()));
  released.count_down();
  scheduler.drain();
}

TEST(Scheduler, AStageThatAFailedRequestSkipsCountsNoRun) {
  Flow flow = one_stage([](auto /*inputs*/, auto /*outputs*/) { throw std::runtime_error("broken"); });
  add_stage(flow, {1}, {2}, {core(1)}, pass_on);
  Scheduler scheduler(std::move(flow), 0);
  EXPECT_TRUE(scheduler.submit({number(0)}).get().error);
  EXPECT_EQ(scheduler.counters().at(0).runs, 1);
  EXPECT_EQ(scheduler.counters().at(1).runs, 0);
}

TEST(Scheduler, AFailureNamesItsStageAndSparesOtherRequests) {
  Scheduler scheduler(one_stage([](auto inputs, auto outputs) {
                        if (value_of(inputs[0]) == 13) throw std::runtime_error("unlucky");
                        pass_on(inputs, outputs);
                      }),
                      0);
  EXPECT_THAT([&] { scheduler.run({number(13)}); }, fails_with("stage 's0' failed: unlucky"));
  EXPECT_THAT([&] { scheduler.run({}); }, fails_with("expected 1 input, got 0"));
  EXPECT_EQ(value_of(scheduler.run({number(14)}).at(0)), 14);
}

class HeldScheduler : public testing::Test {
 public:
  static constexpr std::size_t kQueue = 3;

  // Takes every credit and every place in the queue.
  HeldScheduler() {
    while (accepted.size() < scheduler.credits() + kQueue) {
      accepted.push_back(scheduler.submit({number(accepted.size())}));
    }
  }

  std::latch gate{1};
  Scheduler scheduler{one_stage([this](auto inputs, auto outputs) {
                        gate.wait();
                        pass_on(inputs, outputs);
                      }),
                      kQueue};
  std::vector<std::future<Answer>> accepted;
};

TEST_F(HeldScheduler, RefusesPastTheQueueAndDrainsTheRest) {
  EXPECT_THAT([&] { scheduler.run({number(0)}); }, fails_with("queue of 3 is full"));
  gate.count_down();
  scheduler.drain();
  for (std::size_t i = 0; i < accepted.size(); ++i) EXPECT_EQ(value_of(accepted[i].get().outputs.at(0)), i);
  EXPECT_THAT([&] { scheduler.run({number(0)}); }, fails_with("shutting down"));
  EXPECT_EQ(scheduler.counters().at(0).runs, accepted.size());
}

}  // namespace
}  // namespace sluice::test
