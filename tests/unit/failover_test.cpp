#include <future>
#include <random>

#include "base/work_queue.h"
#include "scheduler/scheduler.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

// Adds 1 on threads of its own, in any order. While it is down it fails what it has.
class FlakyExecutor final : public AsyncExecutor {
 public:
  explicit FlakyExecutor(std::shared_future<void> gate) : gate_(std::move(gate)) {}

  std::size_t depth() const override { return 3; }
  bool available() const override { return up_.load(); }
  std::string outage() const override { return "unplugged"; }
  void watch(const std::function<void()>& changed) override { changed_ = changed; }

  void start(Call& call) override {
    ++started;
    threads_.post([this, &call] {
      gate_.wait();
      Outcome outcome{.began = Clock::now(), .ended = Clock::now()};
      if (full.load()) {
        outcome = {.error = Error(ErrorCode::kOverloaded, "full"), .try_elsewhere = true};
      } else if (available()) {
        call.outputs[0] = number(value_of(call.inputs[0]) + 1);
      } else {
        outcome = {.error = Error(ErrorCode::kUnavailable, outage()), .try_elsewhere = true};
      }
      call.finish(std::move(outcome));
    });
  }

  void set_up(bool up) {
    up_.store(up);
    changed_();
  }

  std::atomic<int> started = 0;
  std::atomic<bool> full = false;

 private:
  std::shared_future<void> gate_;
  std::atomic<bool> up_ = true;
  std::function<void()> changed_;
  WorkQueue threads_{"flaky", 3};
};

// A stage of three such replicas, and then one that adds the request's input again.
struct ThreeReplicas {
  ThreeReplicas() {
    Flow flow{.input_count = 1, .outputs = {2}};
    Flow::Stage& far = flow.stages.emplace_back(Flow::Stage{.name = "far", .inputs = {0}, .outputs = {1}});
    const std::shared_future<void> opened = gate.get_future();
    for (FlakyExecutor*& replica : replicas) {
      auto executor = std::make_unique<FlakyExecutor>(opened);
      replica = executor.get();
      far.replicas.push_back({std::move(executor), Device::parse("grpc://host:1")});
    }
    add_stage(flow, {0, 1}, {2}, {core(0)},
              [](auto in, auto out) { out[0] = number(value_of(in[0]) + value_of(in[1])); });
    batcher = std::make_unique<Batcher>(std::make_unique<Scheduler>(std::move(flow)), Batcher::Options{1000});
  }

  void wait_until_started(int count) const {
    while (replicas[0]->started + replicas[1]->started + replicas[2]->started < count)
      std::this_thread::yield();
  }

  std::promise<void> gate;
  std::array<FlakyExecutor*, 3> replicas{};
  std::unique_ptr<Batcher> batcher;
};

class Failover : public testing::Test, protected ThreeReplicas {};

// The replicas' threads race for each request, so it takes many rounds to see a wrong turn.
TEST(Replicas, RequestsGoToTheOneWithTheFewest) {
  for (int round = 0; round < 300 && !HasFailure(); ++round) {
    ThreeReplicas stage;
    for (std::uint64_t i = 0; i < 6; ++i) stage.batcher->submit({number(i)}, [](const Answer& /*any*/) {});
    stage.wait_until_started(6);
    for (const FlakyExecutor* replica : stage.replicas) EXPECT_EQ(replica->started, 2) << "round " << round;
    stage.gate.set_value();
  }
}

TEST_F(Failover, EachOpenRunOfABusyReplicaKeepsItsOwnAge) {
  ManualClock clock;
  const Clock::time_point first = Clock::now();
  for (int i = 0; i < 6; ++i) {
    batcher->submit({number(1)}, [](const Answer& /*any*/) {});
    wait_until_started(i + 1);
    clock.advance(std::chrono::minutes(1));
  }
  std::vector<long> minutes;
  for (const auto& run : dynamic_cast<Scheduler&>(batcher->runner()).open_runs())
    minutes.push_back((run.began - first) / std::chrono::minutes(1));
  EXPECT_THAT(minutes, testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5));
  gate.set_value();
  batcher.reset();
}

TEST_F(Failover, WithAReplicaLeftNoRequestFails) {
  gate.set_value();
  std::minstd_rand random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<std::future<Answer>> answers;
    const std::size_t survivor = random() % 3;
    for (std::uint64_t i = 0; i < 30; ++i) {
      answers.push_back(batcher->submit({number(i)}));
      if (random() % 10 == 0) replicas.at((survivor + 1 + (random() % 2)) % 3)->set_up(false);
    }
    for (std::uint64_t i = 0; i < answers.size(); ++i) {
      const Answer answer = answers[i].get();
      ASSERT_FALSE(answer.error) << "round " << round;
      ASSERT_EQ(value_of(answer.outputs[0]), (2 * i) + 1);
    }
    for (FlakyExecutor* replica : replicas) replica->set_up(true);
  }
}

TEST_F(Failover, ARefusedRequestFindsTheReplicaThatHasRoom) {
  gate.set_value();
  for (const FlakyExecutor* roomy : replicas) {
    for (FlakyExecutor* replica : replicas) replica->full = replica != roomy;
    std::vector<std::future<Answer>> answers;
    for (std::uint64_t i = 0; i < 500; ++i) answers.push_back(batcher->submit({number(i)}));
    for (auto& answer : answers) ASSERT_FALSE(answer.get().error);
  }
  for (FlakyExecutor* replica : replicas) replica->full = true;
  EXPECT_EQ(batcher->submit({number(1)}).get().error.value_or(shutting_down()).code(),
            ErrorCode::kOverloaded);
}

TEST_F(Failover, WithNoneLeftEachFailsAndServiceResumes) {
  std::vector<std::future<Answer>> answers;
  for (std::uint64_t i = 0; i < 30; ++i) answers.push_back(batcher->submit({number(i)}));
  wait_until_started(9);
  for (FlakyExecutor* replica : replicas) replica->set_up(false);
  gate.set_value();
  for (auto& answer : answers) EXPECT_TRUE(answer.get().error);
  EXPECT_EQ(batcher->runner().outage(), "stage 'far' has no host: unplugged");
  replicas[2]->set_up(true);
  EXPECT_EQ(batcher->runner().outage(), std::nullopt);
  EXPECT_EQ(value_of(batcher->run({number(4)})[0]), 9);
}

}  // namespace
}  // namespace sluice::test
