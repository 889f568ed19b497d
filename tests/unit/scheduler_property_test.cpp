// Random DAGs under random delays, failures and shutdowns, against a sequential evaluation.

#include <boost/scope/scope_exit.hpp>
#include <random>
#include <set>
#include <thread>

#include "scheduler/scheduler.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

constexpr int kSeeds = 150;
constexpr std::size_t kClients = 3;
constexpr std::size_t kRequests = 90;

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 29U);
}

// Each stage hashes its inputs. The hash decides its outputs, its delay, and whether it fails.
struct RandomDag {
  struct Stage {
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> outputs;
    std::vector<Device> devices;
  };

  explicit RandomDag(std::mt19937& random)
      : input_count(1 + (random() % 3)), value_count(input_count), is_inline(random() % 3 == 0) {
    const std::size_t inline_replicas = 1 + (random() % 3);
    stages.resize(1 + (random() % 8));
    for (Stage& stage : stages) {
      for (std::size_t n = random() % 4; n > 0; --n) stage.inputs.push_back(random() % value_count);
      for (std::size_t n = 1 + (random() % 3); n > 0; --n) stage.outputs.push_back(value_count++);
      for (std::size_t n = is_inline ? inline_replicas : 1 + (random() % 3); n > 0;
           --n) {  // a wide device gets a thread of its own
        stage.devices.push_back(
            random() % 2 == 0 ? core(random()) : Device({core(random()).cpus()[0], allowed_cpus().back()}));
      }
    }
    for (std::size_t n = 1 + (random() % 3); n > 0; --n) outputs.push_back(random() % value_count);
  }

  bool fails(std::size_t stage, std::uint64_t hash) const {
    return !stages[stage].inputs.empty() && hash % 37 == 0;
  }

  std::size_t input_count;
  std::size_t value_count;
  bool is_inline;
  std::vector<Stage> stages;
  std::vector<std::size_t> outputs;
};

struct Expected {
  std::vector<std::uint64_t> outputs;
  std::set<std::string> errors;  // any one of them, if branches fail side by side
};

Expected evaluate(const RandomDag& dag, std::uint64_t request) {
  Expected expected;
  std::vector<std::uint64_t> values(dag.value_count);
  for (std::size_t i = 0; i < dag.input_count; ++i) values[i] = mix(request, i + 1);
  for (std::size_t stage = 0; stage < dag.stages.size(); ++stage) {
    std::uint64_t hash = stage + 1;
    for (const std::size_t value : dag.stages[stage].inputs) hash = mix(hash, values[value]);
    if (dag.fails(stage, hash)) expected.errors.insert(fmt::format("stage 's{}' failed: {}", stage, hash));
    for (const std::size_t value : dag.stages[stage].outputs) values[value] = hash = mix(hash, 1);
  }
  for (const std::size_t value : dag.outputs) expected.outputs.push_back(values[value]);
  return expected;
}

class Experiment {
 public:
  explicit Experiment(int seed) : random_(seed), dag_(random_), answers_(kRequests) {}

  void run() {
    const std::size_t stop_after = random_() % (2 * kRequests);
    {
      Batcher batcher = run_flow(make_flow(), random_() % 2 == 0 ? kRequests : 4);
      std::vector<std::jthread> clients;
      for (std::size_t client = 0; client < kClients; ++client) {
        clients.emplace_back([&, client] {
          for (std::size_t request = client; request < kRequests; request += kClients) {
            if (request == stop_after) batcher.abort();
            submit(batcher, request);
          }
        });
      }
      credits_ = batcher.runner().traits().credits;
    }
    EXPECT_LE(most_alive_, (credits_ + (dag_.is_inline ? kClients : 0)) * dag_.value_count);
    for (std::size_t request = 0; request < kRequests; ++request) {
      check(request, stop_after < kRequests);
    }
    EXPECT_EQ(alive_, 0);
  }

  std::size_t successes = 0;
  std::size_t failures = 0;
  std::size_t refusals = 0;
  std::size_t run_by_submitters = 0;

 private:
  struct Outcome {
    int count = 0;
    bool answered_at_once = false;
    std::vector<std::uint64_t> outputs;
    std::optional<Error> error;
  };

  Tensor tracked(std::uint64_t value) {
    const std::size_t alive = ++alive_;
    for (std::size_t most = most_alive_; most < alive && !most_alive_.compare_exchange_weak(most, alive);) {
    }
    const auto free = [this](const std::uint64_t* element) {
      delete element;
      --alive_;
    };
    return {DataType::kUint64, {}, std::shared_ptr<std::uint64_t>(new std::uint64_t(value), free)};
  }

  void run_stage(std::size_t stage, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
    std::uint64_t hash = stage + 1;
    for (const Tensor& input : inputs) hash = mix(hash, value_of(input));
    if (hash % 5 == 0) std::this_thread::sleep_for(std::chrono::microseconds(hash % 200));
    const std::uint64_t result = hash;
    for (Tensor& output : outputs) output = tracked(hash = mix(hash, 1));
    if (dag_.fails(stage, result)) throw std::runtime_error(std::to_string(result));
  }

  Flow make_flow() {
    Flow flow{.input_count = dag_.input_count, .outputs = dag_.outputs, .is_inline = dag_.is_inline};
    for (const auto& [inputs, outputs, devices] : dag_.stages) {
      add_stage(flow, inputs, outputs, {}, {});
      for (const Device& device : devices) {
        const auto body = [this, stage = flow.stages.size() - 1,
                           in_use = std::make_shared<std::atomic<bool>>()](auto in, auto out) {
          EXPECT_FALSE(in_use->exchange(true)) << "two threads run one replica";
          const boost::scope::scope_exit done([&] { in_use->store(false); });
          run_stage(stage, in, out);
        };
        flow.stages.back().replicas.push_back({std::make_unique<FunctionExecutor>(body), device});
      }
    }
    return flow;
  }

  std::vector<Tensor> inputs_of(std::size_t request) const {
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < dag_.input_count; ++i) inputs.push_back(number(mix(request, i + 1)));
    return inputs;
  }

  void submit(Batcher& batcher, std::size_t request) {
    static thread_local std::size_t submitting = kRequests;
    submitting = request;
    batcher.submit(inputs_of(request), [this, request](const Answer& answer) {
      Outcome& outcome = answers_[request];
      ++outcome.count;
      outcome.answered_at_once = submitting == request;
      outcome.error = answer.error;
      for (const Tensor& output : answer.outputs) outcome.outputs.push_back(value_of(output));
    });
    submitting = kRequests;
    if (request % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }

  void check(std::size_t request, bool aborted) {
    const Outcome& outcome = answers_[request];
    const Expected expected = evaluate(dag_, request);
    ASSERT_EQ(outcome.count, 1) << "request " << request;
    if (!outcome.error) {
      ++successes;
      run_by_submitters += outcome.answered_at_once ? 1 : 0;
      EXPECT_THAT(expected.errors, testing::IsEmpty());
      EXPECT_EQ(outcome.outputs, expected.outputs);
    } else if (outcome.error->code() == ErrorCode::kUnavailable) {
      EXPECT_TRUE(aborted) << "a request that was still wanted was dropped";
    } else if (outcome.error->code() == ErrorCode::kOverloaded) {
      ++refusals;
      EXPECT_TRUE(outcome.answered_at_once) << "an accepted request was dropped";
    } else {
      ++failures;
      EXPECT_THAT(expected.errors, testing::Contains(outcome.error->what()));
      EXPECT_THAT(outcome.outputs, testing::IsEmpty());
    }
  }

  std::mt19937 random_;
  RandomDag dag_;
  std::vector<Outcome> answers_;
  std::size_t credits_ = 0;
  std::atomic<std::size_t> alive_ = 0;
  std::atomic<std::size_t> most_alive_ = 0;
};

TEST(SchedulerProperty, EveryRequestGetsItsOwnAnswerOnce) {
  std::array<std::size_t, 4> totals{};
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    Experiment experiment(seed);
    experiment.run();
    totals = {totals[0] + experiment.successes, totals[1] + experiment.failures,
              totals[2] + experiment.refusals, totals[3] + experiment.run_by_submitters};
  }
  EXPECT_THAT(totals, testing::Each(testing::Gt(10))) << "some kind of outcome was hardly tested";
}

}  // namespace
}  // namespace sluice::test
