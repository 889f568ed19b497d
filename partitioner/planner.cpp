#include "partitioner/planner.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "gpu/stage/devices.h"
#include "partitioner/assignment.h"
#include "partitioner/candidate.h"
#include "partitioner/hosts.h"
#include "partitioner/measure_costs.h"
#include "partitioner/search/search.h"

namespace sluice {
namespace {

constexpr double kClearWin = 1.05;     // less than this is noise, and the simpler arrangement stays
constexpr double kWorthMoving = 1.03;  // the least predicted gain that justifies moving cuts
constexpr int kMostMoves = 3;
constexpr std::size_t kMostTrialStages = 4;
constexpr std::chrono::seconds kSearchBudget{2};

bool has_gpu_pool(const DevicePools& devices) {
  return std::ranges::any_of(devices.pools,
                             [](const auto& pool) { return std::ranges::count(kGpuKinds, pool.kind) > 0; });
}

class Planner {
 public:
  Planner(PlacementTarget& target, const PartitionOptions& options, Effort effort)
      : target_(target), options_(options), effort_(effort), devices_(pools_for(target, options)) {
    limits_ = {.replicas = options.replicas,
               .contiguous = options.contiguous,
               .stages = options.stages,
               .budget = kSearchBudget};
    if (options.stages == devices_.pool_of_device.size()) limits_.pool_of_stage = devices_.pool_of_device;
    if (options.max_latency) limits_.max_latency = seconds_of(*options.max_latency);
    if (const std::size_t hosts = hosts_among(options.devices).size(); hosts > 0) {
      limits_.contiguous = true;  // a host serves one stage
      limits_.max_latency -= round_trips(options.stages.value_or(hosts));
      if (limits_.max_latency <= 0)
        fail("the network's delay alone is over the latency limit; raise the limit");
    }
    std::vector<std::size_t> batches = target.baseline().batch_sizes(options.max_batch.value_or(1));
    keep_within_memory(batches);
    if (options.stages && options.replicas && !options.max_latency) {  // replicas beat threads for throughput
      for (DevicePools::Pool& pool : devices_.pools) pool.widths.resize(1);
    }
    table_ = measure_costs(target, devices_, batches);
  }

  Plan plan() && {
    if (table_.graph.nodes.empty() && !options_.asks_for_cuts()) {
      const Baseline& baseline = target_.baseline();
      return baseline.checked({assign_devices(baseline.pipeline(), options_.devices),
                               "it computes only constants, and runs whole"},
                              *target_.cutter());
    }
    if (effort_ == Effort::kQuick) return untimed_plan();
    if (has_gpu_pool(devices_) && limits_.pool_of_stage.empty()) try_gpus_alone();
    for (const SearchLimits& limits : shortlist()) try_candidate(table_, limits);
    if (best_) try_siblings(*best_);
    if (!best_) throw Error(refusal_.value_or(Error(ErrorCode::kInternal, "no arrangement was tried")));
    return timed_plan(*best_);
  }

 private:
  // The latency that the network adds. The cost table has only the delay's effect on throughput.
  double round_trips(std::size_t remote_stages) const {
    Clock::duration delay{};
    for (const Device& host : hosts_among(options_.devices))
      delay = std::max(delay, network_to(host, options_).delay);
    return 2 * static_cast<double>(remote_stages) * seconds_of(delay);
  }

  // Drops widths and batch sizes that would not fit. Replicas share weights, but not working memory.
  void keep_within_memory(std::vector<std::size_t>& batches) {
    const Baseline& baseline = target_.baseline();
    if (!hosts_among(options_.devices).empty()) return;
    const std::uint64_t room =
        usable_memory_bytes() - std::min(usable_memory_bytes(), baseline.pipeline().weight_bytes());
    const auto fits = [&](std::size_t batch) {
      return devices_.most_replicas() * batch * baseline.working_bytes() <= room;
    };
    for (DevicePools::Pool& pool : devices_.pools) {
      while (pool.widths.size() > 1 && !fits(1)) pool.widths.erase(pool.widths.begin());
    }
    while (batches.size() > 1 && !fits(batches.back())) batches.pop_back();
  }

  // One search for each candidate, simplest first. The last is unrestricted, so its error is the one to
  // report.
  std::vector<SearchLimits> shortlist() const {
    std::vector<SearchLimits> list;
    const auto add = [&](std::optional<std::size_t> stages, std::size_t most_width) -> SearchLimits& {
      SearchLimits& limits = list.emplace_back(limits_);
      limits.stages = stages;
      limits.most_width = most_width;
      limits.most_batch = 1;
      return limits;
    };
    std::size_t narrow = 1;
    for (const DevicePools::Pool& pool : devices_.pools) narrow = std::max(narrow, pool.widths.front());
    if (options_.stages) {
      add(options_.stages, kMostDevicesInPool);
    } else if (target_.has_fixed_stages()) {
      add(table_.graph.nodes.size(), narrow);
      add(std::nullopt, narrow).replicas = false;
    } else {
      add(1, narrow);
      if (const std::size_t wide = devices_.pools.front().widths.back(); wide > narrow)
        add(1, wide).least_width = wide;
      if (devices_.most_replicas() > 1) add(std::min(devices_.most_replicas(), kMostTrialStages), narrow);
    }
    if (!limits_.contiguous && !options_.stages) list.emplace_back(limits_).contiguous = true;
    list.push_back(limits_);
    return list;
  }

  // With a named device for each of a pipeline's stages, even stages that could swap places keep their order.
  SearchResult find(const CostTable& table, const SearchLimits& limits) const {
    SearchResult result = search(table, limits);
    if (limits.pool_of_stage.empty() || !target_.has_fixed_stages()) return result;
    Placement& placement = result.placement;
    const std::size_t timing =
        placement.groups.front().front().timing;  // the pools list the same batch sizes
    for (std::size_t stage = 0; stage < placement.groups.size(); ++stage) {
      placement.groups[stage] = {{limits.pool_of_stage[stage], timing}};
      placement.stage_of[stage] = placement.group_of_stage[stage] = stage;
    }
    return result;
  }

  // Cores beside a fast GPU add little to the rate and much to the latency, so they have to earn their place.
  void try_gpus_alone() {
    CostTable table = table_;
    for (CostTable::Pool& pool : table.pools) {
      for (CostTable::Timing& timing : pool.timings) {
        if (pool.kind == "cpu") std::ranges::fill(timing.times, kUnlimited);
      }
    }
    SearchLimits limits = limits_;
    limits.contiguous = true;
    try_candidate(table, limits);
  }

  void try_candidate(const CostTable& table, const SearchLimits& limits) {
    try {
      time_candidate(table, limits);
    } catch (const Error& error) {
      if (gpu::fatal_fault()) throw;
      log::debug("not using that arrangement: {}", error.what());
      refusal_ = error;
    }
  }

  void time_candidate(const CostTable& table, const SearchLimits& limits) {
    Placement placement = find(table, limits).placement;
    if (was_tried(placement)) return;
    Candidate candidate = timed(table, std::move(placement), false);
    for (int move = 0; move < kMostMoves && improve(candidate, limits);) ++move;
    if (candidate.trial.latency > limits_.max_latency) {
      fail(
          "no arrangement has a latency within {:.4g} s: {} took {:.4g} s; raise the limit, or add faster "
          "devices",
          limits_.max_latency, candidate.name, candidate.trial.latency);
    }
    keep_if_faster(std::move(candidate));
  }

  // With fixed stages, placements are equal if each node has the same replica group.
  bool was_tried(const Placement& placement) const {
    return std::ranges::any_of(tried_, [&](const Placement& other) {
      if (!target_.has_fixed_stages()) return other == placement;
      const auto same_group = [&](std::size_t node) {
        return other.group_of(node) == placement.group_of(node);
      };
      return other.groups == placement.groups &&
             std::ranges::all_of(std::views::iota(std::size_t{0}, other.stage_of.size()), same_group);
    });
  }

  Candidate timed(const CostTable& table, Placement placement, bool mirrored) {
    tried_.push_back(placement);
    Candidate candidate(target_, table, std::move(placement), options_.devices);
    try {
      candidate.time(target_, mirrored);
    } catch (const Error& error) {
      if (has_gpu_pool(devices_)) log::warning("{} failed: {}", candidate.name, error.what());
      throw;
    }
    return candidate;
  }

  // Searches again with the times that the stages really took. Returns whether that gave a better candidate.
  bool improve(Candidate& candidate, SearchLimits limits) {
    const bool too_slow = candidate.trial.latency > limits_.max_latency;
    if (!too_slow && candidate.placement.groups.size() == 1) return false;
    const Estimate measured = estimate(candidate.table, candidate.placement);
    limits.max_latency *= measured.latency / candidate.trial.latency;
    std::optional<Placement> placement;
    try {
      placement = find(candidate.table, limits).placement;
    } catch (const Error&) {
      return false;
    }
    const double gain = measured.time_per_sample / estimate(candidate.table, *placement).time_per_sample;
    if ((!too_slow && gain < kWorthMoving) || was_tried(*placement)) return false;
    log::info("moving the cuts by the stages' measured times");
    // Time it on other cores: if a slow core made the stage look slow, the moved cuts now turn out worse.
    Candidate moved = timed(candidate.table, std::move(*placement), !candidate.was_mirrored);
    const bool better =
        moved.trial.latency <= limits_.max_latency && moved.unevenness() < candidate.unevenness();
    if (too_slow || better) candidate = std::move(moved);
    return too_slow || better;
  }

  // A machine's speed drifts, so a candidate replaces the best only if it also wins when both are timed
  // again.
  void keep_if_faster(Candidate candidate) {
    const auto wins = [&] { return candidate.trial.rate > kClearWin * best_->trial.rate; };
    if (best_ && wins()) {
      for (Candidate* side : {&*best_, &candidate}) {
        log::info("timing {} again", side->name);
        side->trial.rate = run_trial(target_, side->built.pipeline, side->trial.latency).rate;
      }
    }
    if (!best_) {
      best_ = std::move(candidate);
      return;
    }
    if (wins()) std::swap(*best_, candidate);
    losers_.emplace_back(candidate.name, candidate.trial.rate);
  }

  // Two threads of one core run the same stage, so that they share its weights in the core's caches.
  void try_siblings(Candidate doubled) {
    if (devices_.siblings.empty() || !options_.replicas) return;
    PlacementTarget::Built& built = doubled.built;
    for (std::size_t stage = 0; stage < built.group_of_stage.size(); ++stage) {
      std::vector<Device>& devices = built.pipeline.stages[stage].devices;
      for (std::size_t i = 0, count = built.group_of_stage[stage] ? devices.size() : 0; i < count; ++i) {
        if (auto sibling = devices_.sibling_of(devices[i])) devices.push_back(std::move(*sibling));
      }
    }
    doubled.name += ", doubled on the SMT siblings";
    log::info("timing {}", doubled.name);
    doubled.trial = run_trial(target_, built.pipeline, doubled.trial.latency);
    if (doubled.trial.latency <= limits_.max_latency) keep_if_faster(std::move(doubled));
  }

  double gap_of(const Candidate& candidate) const {
    const Estimate own = estimate(candidate.table, candidate.placement);
    SearchLimits limits = limits_;
    limits.max_latency = std::max(limits.max_latency, own.latency * (1 + 1e-6));
    double bound = 0;
    try {
      bound = search(candidate.table, limits).lower_bound;
    } catch (const Error&) {  // a search that is not exact may miss the candidate itself
      limits.max_latency = kUnlimited;
      bound = search(candidate.table, limits).lower_bound;
    }
    return std::max(0.0, (own.time_per_sample / bound) - 1);
  }

  Plan timed_plan(const Candidate& winner) const {
    const Trial& trial = winner.trial;
    return {winner.built.pipeline, reason(winner),
            Forecast{trial.rate, trial.latency, trial.bottleneck, gap_of(winner), true}, trial.check};
  }

  Plan untimed_plan() const {
    const auto [placement, lower_bound] = find(table_, limits_);
    const Estimate expected = estimate(table_, placement);
    const Candidate only(target_, table_, placement, options_.devices);
    const auto slowest =
        std::ranges::find(only.built.group_of_stage, expected.bottleneck) - only.built.group_of_stage.begin();
    Plan plan{
        only.built.pipeline, reason(only),
        Forecast{1 / expected.time_per_sample,
                 expected.latency + round_trips(std::ranges::count_if(only.built.pipeline.stages,
                                                                      &Stage::has_remote_replica)),
                 only.built.pipeline.stages[slowest].name, (expected.time_per_sample / lower_bound) - 1}};
    return target_.cutter() != nullptr ? target_.baseline().checked(std::move(plan), *target_.cutter())
                                       : plan;
  }

  std::string reason(const Candidate& winner) const {
    if (options_.stages && losers_.empty() && !target_.has_fixed_stages()) {
      if (*options_.stages == 1) return "one stage was asked for: " + winner.name;
      return fmt::format("{} stages were asked for; these cuts balance their measured times",
                         *options_.stages);
    }
    if (effort_ == Effort::kQuick) return winner.name + " is the fastest by the nodes' times";
    std::string text = fmt::format("{} ran at {:.1f}/s", winner.name, winner.trial.rate);
    bool was_outrun = false;
    for (const auto& loser : losers_) {
      text += fmt::format("{} {:.1f}/s for {}", &loser == &losers_.front() ? ", against" : " and",
                          loser.second, loser.first);
      was_outrun |= loser.second > winner.trial.rate;
    }
    return was_outrun ? text + "; the simpler arrangement stays unless it loses twice by 5%" : text;
  }

  PlacementTarget& target_;
  const PartitionOptions& options_;
  const Effort effort_;
  DevicePools devices_;
  SearchLimits limits_;
  CostTable table_;

  std::vector<Placement> tried_;
  std::optional<Candidate> best_;
  std::vector<std::pair<std::string, double>> losers_;  // name and rate
  std::optional<Error> refusal_;
};

}  // namespace

DevicePools pools_for(const PlacementTarget& target, const PartitionOptions& options) {
  const Topology topology = read_topology();
  const std::vector<Device>& named = options.devices;
  const bool has_hosts = !hosts_among(named).empty();  // then each device stands for a machine
  if (has_hosts || std::ranges::any_of(named, &Device::is_openvino) ||
      (!options.memory.empty() && !named.empty()) ||
      (options.stages ? named.size() >= *options.stages : std::ranges::count_if(named, &Device::is_cpu) > 1))
    return pool_whole_devices(topology, named, options);
  std::vector<int> cpus;
  for (const Device& core : single_cores(named.empty() ? options.spare_devices : named))
    cpus.push_back(core.cpus().front());
  if (!target.has_work_for_cpus()) cpus.clear();
  DevicePools pools = options.memory.empty() ? pool_single_cores(topology, cpus, options.stages.value_or(2))
                                             : pool_cores_by_room(topology, cpus, options);
  const std::vector<Device> gpus = gpus_for(target.given(), named);
  const auto is_full = [](const Device& gpu) { return free_bytes_of(gpu) < info_of(gpu).memory_bytes / 20; };
  const bool skips_full = named.empty() && !(cpus.empty() && std::ranges::all_of(gpus, is_full));
  for (const Device& gpu : gpus) {
    if (skips_full && is_full(gpu)) {
      log::warning("planning without {}, whose memory is in use", gpu.name());
    } else {
      pools.add_gpu(gpu, room_on(gpu, options));
    }
  }
  if (pools.pools.empty()) fail("the stages to place need a GPU, and none is free for them; name one");
  return pools;
}

std::string describe_forecast(const Forecast& forecast) {
  return fmt::format(
      "predicted {:.1f} requests/s and a latency of {:.4g} ms; the bottleneck is {}; the lower bound is "
      "{:.4g} ms for each request, a gap of {:.1f}%",
      forecast.rate, 1000 * forecast.latency, forecast.bottleneck, 1000 * forecast.lower_bound(),
      100 * forecast.gap);
}

Plan choose_plan(PlacementTarget& target, const PartitionOptions& options, Effort effort) {
  return Planner(target, options, effort).plan();
}

}  // namespace sluice
