#include "partitioner/search/chains.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "partitioner/search/probes.h"

namespace sluice::planning {
namespace {

constexpr double kAnyTime = 1e200;  // finite, so that it can be multiplied by 0
constexpr double kRoughly = 1e-4;
constexpr std::size_t kCoarsestCuts = 256;
constexpr int kMostFruitlessOrders = 24;

// About `count` positions in the order, a like share of the work apart, and each where least crosses nearby.
std::vector<std::size_t> choose_cuts(GrowingStage& stage, const Problem& problem,
                                     const std::vector<Block>& order, std::size_t count) {
  std::vector<std::size_t> cuts(order.size() + 1);
  std::iota(cuts.begin(), cuts.end(), 0);
  if (order.size() <= count) return cuts;

  std::vector<std::pair<double, std::size_t>> lightest(count, {kUnlimited, 0});
  for (std::size_t cut = 1; cut < order.size(); ++cut) {
    stage.push(order[cut - 1]);
    const double total = stage.total_work().front();
    const double by_work = total > 0 ? 1 - (stage.left_of(stage.total_work()).front() / total) : 0;
    const double by_count = static_cast<double>(cut) / static_cast<double>(order.size());
    const auto span =
        static_cast<std::size_t>(static_cast<double>(count) * ((0.75 * by_work) + (0.25 * by_count)));
    auto& slot = lightest[std::min(span, count - 1)];
    slot = std::min(slot, {stage.crossing_bytes(), cut});
  }
  stage.clear();
  cuts = {0};
  for (const auto& [bytes, cut] : lightest) {
    if (cut > 0) cuts.push_back(cut);
  }
  cuts.push_back(problem.blocks.size());
  return cuts;
}

// Ranks each block as late as its readers allow, so that few tensors are alive at once.
std::vector<double> depth_first_ranks(const Blocks& blocks, std::mt19937& random) {
  std::vector<double> rank(blocks.size(), -1);
  std::vector<bool> opened(blocks.size());
  std::vector<Block> pending;
  for (Block block = 0; block < blocks.size(); ++block) {
    if (blocks.successors[block].empty()) pending.push_back(block);
  }
  std::ranges::shuffle(pending, random);
  for (double next = 0; !pending.empty();) {
    const Block block = pending.back();
    if (opened[block]) {
      if (rank[block] < 0) rank[block] = next++;
      pending.pop_back();
      continue;
    }
    opened[block] = true;
    const auto first = static_cast<std::ptrdiff_t>(pending.size());
    std::ranges::copy_if(blocks.predecessors[block], std::back_inserter(pending),
                         [&](Block before) { return !opened[before]; });
    std::shuffle(pending.begin() + first, pending.end(), random);
  }
  return rank;
}

std::vector<Block> given_order(const Problem& problem) {
  std::vector<Block> order(problem.blocks.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::size_t coarsest_cuts(const Problem& problem) {
  return std::max(kCoarsestCuts, 8 * problem.limits.stages.value_or(0));
}

class ChainSearch {
 public:
  ChainSearch(const Problem& problem, double to_beat)
      : problem_(problem),
        stage_(problem),
        progress_{.to_beat = to_beat, .lower_bound = lower_bound_of(problem)} {}

  Progress run(const Deadline& deadline) && {
    if (progress_.settled() || least_latency(problem_) > problem_.limits.max_latency * (1 + kTolerance))
      return {.lower_bound = progress_.to_beat};
    const bool exact = has_few_enough_places(problem_.blocks);
    search_order(given_order(problem_), deadline.after_share(0.3), true);
    if (!progress_.settled()) search_order(another_order(false), deadline.after_share(0.3), true);
    if (exact) search_graph(deadline.after_share(0.85));
    for (int fruitless = 0;
         fruitless < kMostFruitlessOrders && !progress_.settled(kRoughly) && !deadline.passed();) {
      const double before = progress_.to_beat;
      search_order(another_order(fruitless % 3 != 2), deadline, false);
      fruitless = progress_.to_beat < before * (1 - kRoughly) ? 0 : fruitless + 1;
    }
    return progress_;
  }

 private:
  // An order `like_the_best` keeps the best chain's stages apart, so it can only improve on that chain.
  std::vector<Block> another_order(bool like_the_best) {
    std::vector<double> rank = depth_first_ranks(problem_.blocks, random_);
    for (Block block = 0; block < rank.size() && like_the_best && progress_.best; ++block) {
      rank[block] += static_cast<double>(progress_.best->group_of[block] * rank.size());
    }
    return sort_blocks(problem_.blocks, rank);
  }

  // A rough answer from few cuts lets the finer searches drop nearly every way at once.
  void search_order(const std::vector<Block>& order, const Deadline& deadline, bool from_coarse) {
    for (std::size_t count = from_coarse ? coarsest_cuts(problem_) : order.size();; count *= 4) {
      const std::vector<std::size_t> cuts = choose_cuts(stage_, problem_, order, count);
      const auto probe = [&](double target) {
        const bool must_finish = count == coarsest_cuts(problem_) && target == kAnyTime;
        return probe_order(problem_, stage_, target, must_finish ? Deadline(kNever) : deadline, order, cuts);
      };
      bisect(probe, deadline, kRoughly);
      if (count >= order.size() || deadline.passed()) return;
    }
  }

  void search_graph(const Deadline& deadline) {
    const auto probe = [&](double target) { return probe_graph(problem_, stage_, target, deadline); };
    progress_.lower_bound = bisect(probe, deadline, kTolerance);
  }

  // Returns the time below which the probe finds nothing. It often asks just below the best, since that is
  // usually the optimum already.
  template <typename Probe>
  double bisect(const Probe& probe, const Deadline& deadline, double tolerance) {
    const auto improves = [&](double target) {
      std::optional<Split> split = probe(target);
      if (!split) return false;
      use_spare_devices(problem_, *split);
      progress_.offer(std::move(*split));
      return true;
    };
    double low = progress_.lower_bound;
    const bool is_first = progress_.to_beat == kUnlimited;
    if (is_first && !improves(kAnyTime)) return deadline.passed() ? low : kUnlimited;
    for (int step = 0; progress_.to_beat > low * (1 + tolerance); ++step) {
      const double best = progress_.to_beat;
      const bool just_below = step == 0 ? !is_first : step % 2 == 0 && best < 1.01 * low;
      const double middle = low > 0 ? std::sqrt(low * best) : 0;
      const double target = just_below || low == 0 ? best * (1 - tolerance) : middle;
      if (improves(target)) continue;
      if (deadline.passed()) return low;
      if (target != middle) break;
      low = target;
    }
    return progress_.to_beat;
  }

  const Problem& problem_;
  GrowingStage stage_;
  Progress progress_;
  std::mt19937 random_{1};
};

}  // namespace

Progress best_chain(const Problem& problem, double to_beat, const Deadline& deadline) {
  return ChainSearch(problem, to_beat).run(deadline);
}

bool some_chain_fits(const Problem& problem) {
  if (lower_bound_of(problem) == kUnlimited) return false;
  GrowingStage stage(problem);
  const std::vector<Block> order = given_order(problem);
  const std::vector<std::size_t> cuts = choose_cuts(stage, problem, order, coarsest_cuts(problem));
  return probe_order(problem, stage, kAnyTime, Deadline(kNever), order, cuts).has_value();
}

}  // namespace sluice::planning
