#include "scheduler/scheduler.h"

#include <sched.h>
#include <unistd.h>

#include <barrier>
#include <latch>
#include <set>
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
  const std::vector<Tensor> outputs = run_flow(std::move(flow)).run({input});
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
  run_flow(std::move(flow)).run({});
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
  EXPECT_EQ(run_flow(std::move(flow)).run({number(1)}).size(), 2);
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
  Batcher batcher = run_flow(one_stage(report_cpu, {core(0), core(1)}));
  for (int round = 0; round < 50; ++round) {
    auto first = batcher.submit({number(0)});
    const std::uint64_t second = value_of(batcher.run({number(0)}).at(0));
    EXPECT_THAT((std::array{value_of(first.get().outputs.at(0)), second}),
                testing::UnorderedElementsAre(allowed_cpus()[0], allowed_cpus()[1]));
  }
}

void name_own_thread(std::span<const Tensor> /*inputs*/, std::span<Tensor> outputs) {
  outputs[0] = number(gettid());
}

TEST(Scheduler, StagesOnOneCoreShareAThread) {
  Flow flow = one_stage(name_own_thread);
  add_stage(flow, {1}, {2}, {core(0)}, name_own_thread);
  flow.outputs = {1, 2};
  const std::vector<Tensor> threads = run_flow(std::move(flow)).run({number(0)});
  EXPECT_EQ(value_of(threads.at(0)), value_of(threads.at(1)));
}

TEST(Scheduler, AnInlineFlowRunsOnItsCallersThread) {
  Flow flow = one_stage(name_own_thread);
  add_stage(flow, {1}, {2}, {core(1)}, name_own_thread);
  flow.outputs = {1, 2};
  flow.is_inline = true;
  Batcher batcher = run_flow(std::move(flow));
  EXPECT_EQ(std::ranges::count(batcher.run({number(0)}), gettid(), value_of), 2);
  for (const StageCounters& stage : batcher.runner().counters()) EXPECT_EQ(stage.runs, 1);
}

TEST(Scheduler, AnInlineBacklogDoesNotGrowTheStack) {
  Flow flow = one_stage(pass_on);
  flow.is_inline = true;
  Batcher batcher = run_flow(std::move(flow));
  std::set<const void*> frames;
  std::function<void(Answer)> again = [&, left = 1000](const Answer& /*any*/) mutable {
    frames.insert(__builtin_frame_address(0));
    if (--left > 0) batcher.submit({number(0)}, [&](Answer answer) { again(std::move(answer)); });
  };
  batcher.submit({number(0)}, [&](Answer answer) { again(std::move(answer)); });
  EXPECT_EQ(batcher.runner().counters().at(0).runs, 1000);
  EXPECT_EQ(frames.size(), 1);
}

TEST(Scheduler, AStageThatAFailedRequestSkipsCountsNoRun) {
  Flow flow = one_stage([](auto /*inputs*/, auto /*outputs*/) { throw std::runtime_error("broken"); });
  add_stage(flow, {1}, {2}, {core(1)}, pass_on);
  Batcher batcher = run_flow(std::move(flow));
  EXPECT_TRUE(batcher.submit({number(0)}).get().error);
  EXPECT_EQ(batcher.runner().counters().at(0).runs, 1);
  EXPECT_EQ(batcher.runner().counters().at(1).runs, 0);
}

TEST(Scheduler, AFailureNamesItsStageAndSparesOtherRequests) {
  Batcher batcher = run_flow(one_stage([](auto inputs, auto outputs) {
    if (value_of(inputs[0]) == 13) throw std::runtime_error("unlucky");
    pass_on(inputs, outputs);
  }));
  EXPECT_THAT([&] { batcher.run({number(13)}); }, fails_with("stage 's0' failed: unlucky"));
  EXPECT_THAT([&] { batcher.run({}); }, fails_with("expected 1 input, got 0"));
  EXPECT_EQ(value_of(batcher.run({number(14)}).at(0)), 14);
}

TEST(Scheduler, RefusesPastTheQueueAndDrainsTheRest) {
  constexpr std::size_t kQueue = 3;
  std::latch gate(1);
  std::vector<std::future<Answer>> accepted;
  {
    Batcher batcher = run_flow(one_stage([&](auto inputs, auto outputs) {
                                 gate.wait();
                                 pass_on(inputs, outputs);
                               }),
                               kQueue);
    while (accepted.size() < batcher.runner().traits().credits + kQueue)
      accepted.push_back(batcher.submit({number(accepted.size())}));
    EXPECT_THAT([&] { batcher.run({number(0)}); }, fails_with("queue of 3 is full"));
    gate.count_down();
  }
  for (std::size_t i = 0; i < accepted.size(); ++i) EXPECT_EQ(value_of(accepted[i].get().outputs.at(0)), i);
}

}  // namespace
}  // namespace sluice::test
