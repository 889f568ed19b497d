// How fast tensors move on this machine's GPUs, and how much of that a stage hides behind its compute.
#include <cstdio>

#include "tests/transport/chain.h"

namespace sluice::gpu::test {
namespace {

using Timer = std::chrono::steady_clock;

constexpr std::uint32_t kWords = 1U << 20U;
constexpr int kRuns = 30;
constexpr int kRounds = 5;

void print_cost(const std::string& what, const CopyCost& cost) {
  std::printf("%-28s %8.1f us a copy, %7.2f GB/s\n", what.c_str(), 1e6 * cost.seconds_per_copy,
              1e-9 / cost.seconds_per_byte);
}

struct Pace {
  double each = 0;  // all in seconds
  double compute = 0;
  double copies = 0;
};

Pace run_stage(MixStage& stage, std::size_t depth, int runs) {
  const Words input(kWords, 1);
  const std::size_t bytes = input.size() * sizeof kWords;
  Pace pace;
  std::deque<GpuRun> open;
  const Timer::time_point began = Timer::now();
  for (int run = 0; run < runs || !open.empty(); ++run) {
    if (run < runs) {
      GpuRun& gpu_run = open.emplace_back(stage.streams());
      const BufferPtr buffer = gpu_run.upload(input.data(), bytes);
      gpu_run.download(stage.compute(gpu_run, buffer, buffer, kWords), bytes);
      if (open.size() < depth) continue;
    }
    open.front().wait();
    pace.compute += open.front().computing().seconds() / runs;
    pace.copies += open.front().copy_seconds() / runs;
    open.pop_front();
  }
  pace.each = std::chrono::duration<double>(Timer::now() - began).count() / runs;
  return pace;
}

// Compares overlapped runs with one run at a time, for a kernel that takes about as long as the copies.
void print_overlap(const std::shared_ptr<Gpu>& gpu) {
  std::uint32_t rounds = 1;
  for (; rounds < (1U << 16U); rounds *= 2) {
    MixStage trial(gpu, 3, rounds);
    run_stage(trial, 1, 1);
    if (const Pace pace = run_stage(trial, 1, 3); 1.5 * pace.compute >= pace.copies) break;
  }
  MixStage stage(gpu, 3, rounds);
  run_stage(stage, 3, kRuns);
  std::vector<double> gains;
  Pace alone;
  while (gains.size() < kRounds) {
    alone = run_stage(stage, 1, kRuns);
    gains.push_back(alone.each / run_stage(stage, 3, kRuns).each);
  }
  std::ranges::sort(gains);
  std::printf(
      "%-28s %.2fx (%.2f to %.2f) one run at a time, which has %.3f ms of compute and %.3f ms of copies\n",
      (gpu->name() + " overlapped").c_str(), gains[kRounds / 2], gains.front(), gains.back(),
      1e3 * alone.compute, 1e3 * alone.copies);
}

void print_links(const std::shared_ptr<Gpu>& from, const std::shared_ptr<Gpu>& to) {
  for (const LinkKind kind : {LinkKind::kPeer, LinkKind::kNccl}) {
    try {
      const ProvenLink proven = open_link(from, to, kind, std::chrono::seconds(60));
      print_cost(from->name() + " to " + to->name() + " by " + name_of(kind),
                 measure_link(from, to, *proven.link));
    } catch (const std::runtime_error& error) {
      std::printf("SKIPPED: %s\n", error.what());
    }
  }
}

void print_all() {
  for (const Api api : {Api::kCuda, Api::kOpenCl}) {
    if (const std::string lack = lack_of(api, 1); !lack.empty()) {
      std::printf("SKIPPED: %s\n", lack.c_str());
      continue;
    }
    for (int index = 0; index < std::ssize(driver_of(api).devices()); ++index) {
      const auto gpu = Gpu::open(api, index);
      std::printf("%s is %s\n", gpu->name().c_str(), info_of(api, index).name.c_str());
      print_cost(gpu->name() + " and the host", measure_host_copies(gpu));
      print_overlap(gpu);
      if (api == Api::kCuda && index > 0) print_links(Gpu::open(api, index - 1), gpu);
    }
  }
}

}  // namespace
}  // namespace sluice::gpu::test

int main() {
  try {
    sluice::gpu::test::print_all();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
