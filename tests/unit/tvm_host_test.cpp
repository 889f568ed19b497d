#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "engines/tvm/host/last_error.h"
#include "engines/tvm/host/services.h"
#include "engines/tvm/host/sorting.h"
#include "engines/tvm/host/thread_team.h"
#include "engines/tvm/host/workspace.h"
#include "formats/tvm/element_type.h"
#include "tests/unit/support.h"

namespace sluice::tvm {
namespace {

using TaskBody = std::function<int(int task, TaskGroup& group)>;

int launch_body(TaskBody body) {
  return ThreadTeam::launch([](int task, TaskGroup* group,
                               void* closure) { return (*static_cast<TaskBody*>(closure))(task, *group); },
                            &body);
}

// More threads than this machine may have cores, so that they are preempted anywhere.
std::vector<int> three_cpus() {
  return {test::core(0).cpus()[0], test::core(1).cpus()[0], test::core(2).cpus()[0]};
}

TEST(TvmThreadTeam, RunsEachTaskOnceAndPublishesItsWrites) {
  for (const bool spin : {true, false}) {
    ThreadTeam team({.cpus = three_cpus(), .spin = spin});
    const ThreadTeam::Scope scope(team);
    std::vector<int> counts(1000);  // plain, so that TSan sees a missing order
    for (int round = 1; round <= 500; ++round) {
      launch_body([&](int task, TaskGroup& group) {
        for (std::size_t i = task; i < counts.size(); i += group.task_count) ++counts[i];
        if (task == round % group.task_count) std::this_thread::yield();
        return launch_body([](int, TaskGroup& nested) { return nested.task_count - 1; });
      });
      ASSERT_THAT(counts, testing::Each(round));
    }
  }
}

TEST(TvmThreadTeam, TakesOverTheTasksOfAThreadThatIsStuck) {
  ThreadTeam team({.cpus = three_cpus()});
  const ThreadTeam::Scope scope(team);
  std::atomic<int> finished = 0;
  EXPECT_EQ(launch_body([&](int task, TaskGroup& group) {
              while (task == 0 && finished < group.task_count - 1) std::this_thread::yield();
              ++finished;
              return 0;
            }),
            0);
}

TEST(TvmThreadTeam, BarriersHoldAndAFailedTaskReleasesThem) {
  ThreadTeam team({.cpus = three_cpus(), .lockstep = true});
  const ThreadTeam::Scope scope(team);
  for (int round = 0; round < 100; ++round) {
    std::array<int, 3> steps{};
    const int failing = round % 6;  // half of the rounds have none
    const int status = launch_body([&](int task, TaskGroup& group) {
      for (int step = 1; step <= 3; ++step) {
        if (task == failing && step == 2) {
          last_error() = fmt::format("task {}", task);
          return -1;
        }
        steps[task] = step;
        if (ThreadTeam::barrier(group) != 0) return -1;
        EXPECT_THAT(steps, testing::Each(step));
        if (ThreadTeam::barrier(group) != 0) return -1;
      }
      return 0;
    });
    ASSERT_EQ(status, failing < 3 ? -1 : 0);
    if (status != 0) {
      EXPECT_EQ(last_error(), fmt::format("task {}", failing));
    }
  }
}

TEST(TvmWorkspace, LiveBuffersNeverOverlapInAnyOrderOfFreeing) {
  std::mt19937 random(1);
  Workspace workspace;
  std::vector<std::span<char>> live;
  for (int step = 0; step < 5000; ++step) {
    if (live.size() < 5 && random() % 2 == 0) {
      const std::size_t bytes = 1 + (random() % 3000);
      live.emplace_back(static_cast<char*>(workspace.allocate(bytes)), bytes);
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(live.back().data()) % kAlignment, 0);
      std::memset(live.back().data(), static_cast<char>(bytes), bytes);
    } else if (!live.empty()) {
      const auto chosen = live.begin() + static_cast<std::ptrdiff_t>(random() % live.size());
      ASSERT_EQ(std::ranges::count(*chosen, static_cast<char>(chosen->size())), std::ssize(*chosen));
      ASSERT_TRUE(workspace.free(chosen->data()));
      ASSERT_FALSE(workspace.free(chosen->data()));
      live.erase(chosen);
    }
  }
}

template <typename Signature>
Signature* service(std::string_view name) {
  return reinterpret_cast<Signature*>(find_service(name, false));
}

// One function serves both conventions, so neither caller has its declared type.
template <typename Half>
[[gnu::no_sanitize("undefined")]] std::uint16_t half_of(double value) {
  return std::bit_cast<std::uint16_t>(service<Half(double)>("__truncdfhf2")(value));
}

TEST(TvmHalves, RoundOnceAndToEvenInBothCallingConventions) {
  EXPECT_EQ(service<std::uint16_t(float)>("__gnu_f2h_ieee")(1 + 0x1p-11F), 0x3c00);
  EXPECT_EQ(service<std::uint16_t(float)>("__gnu_f2h_ieee")(-1e6F), 0xfc00);
  EXPECT_EQ(service<float(std::uint16_t)>("__gnu_h2f_ieee")(1), 0x1p-24F);
  constexpr double kJustOverHalfway = 1 + 0x1p-11 + 0x1p-40;  // through a float it would round down
  EXPECT_EQ(half_of<Float16>(kJustOverHalfway), 0x3c01);
  EXPECT_EQ(half_of<std::uint16_t>(kJustOverHalfway), 0x3c01);
}

TEST(TvmSorting, PutsNanLastAndKeepsTiesInOrder) {
  std::array<float, 5> values{NAN, 2, -INFINITY, 2, NAN};
  std::array<std::int32_t, 5> indices{};
  std::int64_t length = 5;
  DLTensor input{.data = values.data(),
                 .device = {kDLCPU},
                 .ndim = 1,
                 .dtype = element_type_of(DataType::kFloat32),
                 .shape = &length};
  DLTensor output{.data = indices.data(),
                  .device = {kDLCPU},
                  .ndim = 1,
                  .dtype = element_type_of(DataType::kInt32),
                  .shape = &length};
  const std::array codes{kTensorCode, kTensorCode, kIntegerCode, kBoolCode};
  const auto order = [&](std::int64_t axis, std::int64_t ascending) {
    (*find_sort("tvm.contrib.sort.argsort"))(
        {std::array<Value, 4>{{{.pointer = &input}, {.pointer = &output}, {axis}, {ascending}}},
         codes.data()});
    return indices;
  };
  EXPECT_THAT(order(0, 1), testing::ElementsAre(2, 1, 3, 0, 4));
  EXPECT_THAT(order(-1, 0), testing::ElementsAre(0, 4, 1, 3, 2));
  EXPECT_THAT([&] { order(1, 1); }, test::fails_with("axis 1"));
}

}  // namespace
}  // namespace sluice::tvm
