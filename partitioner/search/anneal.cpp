#include <algorithm>
#include <cmath>
#include <random>

#include "partitioner/search/partial_split.h"
#include "partitioner/search/scatter.h"

namespace sluice::planning {
namespace {

constexpr int kRounds = 12;
constexpr std::size_t kMovesPerBlock = 4000;
constexpr std::size_t kMostMovesPerRound = 1'200'000;
constexpr std::size_t kLargestCluster = 48;
constexpr double kCloseEnough = 1e-3;

// Temperatures, as shares of the time to beat. Rounds cycle through the starting ones.
constexpr std::array kFirstHeat{0.01, 0.05, 0.002};
constexpr double kLastHeat = 2e-5;

class Annealer {
 public:
  Annealer(const Problem& problem, const Split& start, Deadline deadline)
      : problem_(problem), deadline_(deadline), partial_(problem), marks_(problem.blocks.size()) {
    for (const Split::UniformGroup& group : start.groups) partial_.open(group.mode, group.replicas);
    for (std::size_t mode = 0; mode < problem.modes.size(); ++mode) {
      while (partial_.can_open(mode) && partial_.groups().size() < 2 * problem.blocks.size())
        partial_.open(mode);
      time_per_byte_ = std::max(time_per_byte_, problem.modes[mode].time_per_byte);
    }
    for (Block block = 0; block < problem.blocks.size(); ++block) {
      partial_.add(block, best_groups_.emplace_back(start.group_of[block]));
    }
    best_time_ = partial_.time();
  }

  Split run(double lower_bound) && {
    const std::size_t moves = std::min(kMostMovesPerRound, kMovesPerBlock * problem_.blocks.size());
    for (int round = 0; round < kRounds && partial_.groups().size() > 1; ++round) {
      if (deadline_.passed() || best_time_ <= lower_bound * (1 + kCloseEnough)) break;
      cool(kFirstHeat[round % kFirstHeat.size()], moves);
      for (Block block = 0; block < best_groups_.size(); ++block) partial_.remove(block);
      for (Block block = 0; block < best_groups_.size(); ++block) partial_.add(block, best_groups_[block]);
    }
    return partial_.split();
  }

 private:
  struct Move {
    Block block;
    std::uint32_t from;
  };

  // The search hardens as it cools: a norm of the groups' times leads it first, and the slowest alone at
  // last.
  void cool(double heat, std::size_t moves) {
    constexpr std::size_t kSteps = 100;
    const double cooling = std::pow(kLastHeat / heat, 1.0 / kSteps);
    for (std::size_t step = 0; step < kSteps; ++step, heat *= cooling) {
      softness_ = std::min(0.2, 30 * heat) * best_time_;
      double energy = this->energy();
      for (std::size_t i = 0; i < moves / kSteps && !deadline_.passed_lately(); ++i) {
        const double changed = propose() ? this->energy() : kUnlimited;
        if (changed > energy && changed > energy - (heat * best_time_ * std::log(1 - chance()))) {
          take_back();
          continue;
        }
        energy = changed;
        remember_if_best();
      }
    }
  }

  double energy() const {
    constexpr double kWeightOfWork = 0.1;  // so that a group with time to spare still avoids transfers
    const double slowest = partial_.time();
    double sum = 0;
    double work = 0;
    double latency = 0;
    for (const PartialSplit::OpenGroup& group : partial_.groups()) {
      if (const double lag = (group.load() - slowest) / softness_; lag > -12) sum += std::exp(lag);
      work += group.load();
      latency += problem_.batch * group.time;
    }
    if (latency > problem_.limits.max_latency) return kUnlimited;
    return slowest + (softness_ * std::log(sum)) + (kWeightOfWork * softness_ / best_time_ * work);
  }

  // One cluster changes groups, and sometimes another makes room for it.
  bool propose() {
    moves_.clear();
    const Block seed = pick(problem_.blocks.size());
    const std::uint32_t from = partial_.group_of(seed);
    const std::uint32_t to = destination_for(seed);
    if (!move_cluster(seed, to)) return false;
    if (chance() < 0.5) return true;
    for (std::size_t attempt = 0; attempt < 2 * partial_.groups().size(); ++attempt) {
      const Block other = pick(problem_.blocks.size());
      if (partial_.group_of(other) == to)
        return move_cluster(other, chance() < 0.6 ? from : destination_for(other));
    }
    return true;
  }

  std::uint32_t destination_for(Block block) {
    const std::uint32_t own = partial_.group_of(block);
    const std::vector<std::uint32_t>& nets = problem_.blocks.nets_of[block];
    if (!nets.empty()) {
      const std::vector<Block>& neighbours = problem_.blocks.nets[nets[pick(nets.size())]].blocks;
      if (const std::uint32_t group = partial_.group_of(neighbours[pick(neighbours.size())]); group != own)
        return group;
    }
    const std::uint32_t group = pick(partial_.groups().size() - 1);
    return group < own ? group : group + 1;
  }

  // A cluster grows along the tensors that would be dearest to cut.
  bool move_cluster(Block seed, std::uint32_t to) {
    const std::uint32_t from = partial_.group_of(seed);
    const double cheap = best_time_ * std::exp(-12 * chance());
    const std::size_t size = chance() < 0.4 ? 1 : kLargestCluster;
    cluster_.assign(1, seed);
    marks_[seed] = ++mark_;
    for (std::size_t i = 0; i < cluster_.size() && cluster_.size() < size; ++i) {
      for (const std::uint32_t index : problem_.blocks.nets_of[cluster_[i]]) {
        const Blocks::Net& net = problem_.blocks.nets[index];
        if (net.bytes * time_per_byte_ <= cheap * chance()) continue;
        for (const Block other : net.blocks) {
          if (partial_.group_of(other) == from && std::exchange(marks_[other], mark_) != mark_)
            cluster_.push_back(other);
        }
      }
    }
    return std::ranges::all_of(cluster_, [&](Block block) {
      if (!partial_.fits(block, to)) return false;
      partial_.remove(block);
      partial_.add(block, to);
      moves_.push_back({block, from});
      return true;
    });
  }

  void take_back() {
    for (; !moves_.empty(); moves_.pop_back()) {
      partial_.remove(moves_.back().block);
      partial_.add(moves_.back().block, moves_.back().from);
    }
  }

  void remember_if_best() {
    if (partial_.time() >= best_time_ * (1 - kTolerance)) return;
    best_time_ = partial_.time();
    for (Block block = 0; block < best_groups_.size(); ++block)
      best_groups_[block] = partial_.group_of(block);
  }

  std::uint32_t pick(std::size_t count) { return static_cast<std::uint32_t>((random_() * count) >> 32U); }
  double chance() { return static_cast<double>(random_()) * 0x1p-32; }

  const Problem& problem_;
  Deadline deadline_;
  PartialSplit partial_;
  double time_per_byte_ = 0;
  std::vector<std::uint32_t> best_groups_;
  double best_time_ = 0;
  double softness_ = 0;

  std::mt19937 random_{1};
  std::vector<Move> moves_;
  std::vector<Block> cluster_;
  std::vector<std::uint32_t> marks_;  // by block: the last cluster that had it
  std::uint32_t mark_ = 0;
};

}  // namespace

void anneal(const Problem& problem, const Split& start, Progress& progress, Deadline deadline) {
  if (progress.settled(kCloseEnough)) return;
  progress.offer(Annealer(problem, start, deadline).run(progress.lower_bound));
}

}  // namespace sluice::planning
