#include "partitioner/planner.h"

#include <algorithm>
#include <ranges>

#include "core/log.h"
#include "core/text.h"
#include "gpu/devices.h"
#include "partitioner/dealing.h"
#include "partitioner/finalist.h"
#include "partitioner/measure_costs.h"

namespace sluice {
namespace {

constexpr double kClearWin = 1.05;     // less than this is noise, and the simpler arrangement stays
constexpr double kWorthMoving = 1.03;  // the gain for which cuts are moved
constexpr int kMostMoves = 3;
constexpr std::size_t kMostTrialStages = 4;
constexpr std::chrono::seconds kSearchBudget{2};

bool has_gpu_pool(const DevicePools& devices) {
  return std::ranges::any_of(devices.pools,
                             [](const auto& pool) { return std::ranges::count(kGpuKinds, pool.kind) > 0; });
}

class Planner {
 public:
  Planner(Subject& subject, const PartitionOptions& options, Effort effort)
      : subject_(subject), options_(options), effort_(effort), devices_(pools_for(subject, options)) {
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
    std::vector<std::size_t> batches = subject.baseline().batch_sizes(options.max_batch.value_or(1));
    keep_within_memory(batches);
    if (options.stages && options.replicas && !options.max_latency) {  // then replicas do more than threads
      for (DevicePools::Pool& pool : devices_.pools) pool.widths.resize(1);
    }
    table_ = measure_costs(subject, devices_, options.network, batches);
  }

  Plan plan() && {
    if (table_.graph.nodes.empty() && !options_.asks_for_cuts()) {
      const Baseline& baseline = subject_.baseline();
      return baseline.checked(
          {dealt(baseline.pipeline(), options_.devices), "it computes only constants, and runs whole"},
          *subject_.cutter());
    }
    if (effort_ == Effort::kQuick) return untimed_plan();
    if (has_gpu_pool(devices_) && limits_.pool_of_stage.empty()) try_gpus_alone();
    for (const SearchLimits& limits : shortlist()) try_finalist(table_, limits);
    if (best_) try_siblings(*best_);
    if (!best_) throw Error(refusal_.value_or(Error(ErrorCode::kInternal, "no arrangement was tried")));
    return timed_plan(*best_);
  }

 private:
  // The costs have only what the delay takes from the rate.
  double round_trips(std::size_t remote_stages) const {
    return 2 * static_cast<double>(remote_stages) * seconds_of(options_.network.delay);
  }

  // The weights are there once, and each replica adds what its runs need.
  void keep_within_memory(std::vector<std::size_t>& batches) {
    const Baseline& baseline = subject_.baseline();
    const std::uint64_t room =
        usable_memory_bytes() - std::min(usable_memory_bytes(), baseline.weight_bytes());
    const auto fits = [&](std::size_t batch) {
      return devices_.most_seats() * batch * baseline.working_bytes() <= room;
    };
    for (DevicePools::Pool& pool : devices_.pools) {
      while (pool.widths.size() > 1 && !fits(1)) pool.widths.erase(pool.widths.begin());
    }
    while (batches.size() > 1 && !fits(batches.back())) batches.pop_back();
  }

  // The simplest first. The last is all that the options allow, so its refusal says what is really missing.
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
    } else if (subject_.has_fixed_stages()) {
      add(table_.graph.nodes.size(), narrow);
      add(std::nullopt, narrow).replicas = false;
    } else {
      add(1, narrow);
      if (const std::size_t wide = devices_.pools.front().widths.back(); wide > narrow)
        add(1, wide).least_width = wide;
      if (devices_.most_seats() > 1) add(std::min(devices_.most_seats(), kMostTrialStages), narrow);
    }
    if (!limits_.contiguous && !options_.stages) list.emplace_back(limits_).contiguous = true;
    list.push_back(limits_);
    return list;
  }

  // With a named device for each of a pipeline's stages, even stages that could swap places keep their order.
  SearchResult find(const CostTable& table, const SearchLimits& limits) const {
    SearchResult result = search(table, limits);
    if (limits.pool_of_stage.empty() || !subject_.has_fixed_stages()) return result;
    Placement& placement = result.placement;
    const std::size_t timing = placement.seats.front().front().timing;  // the pools list the same batch sizes
    for (std::size_t stage = 0; stage < placement.seats.size(); ++stage) {
      placement.seats[stage] = {{limits.pool_of_stage[stage], timing}};
      placement.stage_of[stage] = placement.seat_of_stage[stage] = stage;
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
    try_finalist(table, limits);
  }

  void try_finalist(const CostTable& table, const SearchLimits& limits) {
    try {
      time_finalist(table, limits);
    } catch (const Error& error) {
      if (gpu::fatal_fault()) throw;
      log::debug("not using that arrangement: {}", error.what());
      refusal_ = error;
    }
  }

  void time_finalist(const CostTable& table, const SearchLimits& limits) {
    Placement placement = find(table, limits).placement;
    if (was_tried(placement)) return;
    Finalist finalist = timed(table, std::move(placement), false);
    for (int move = 0; move < kMostMoves && improve(finalist, limits);) ++move;
    if (finalist.trial.latency > limits_.max_latency) {
      fail(
          "no arrangement has a latency within {:.4g} s: {} took {:.4g} s; raise the limit, or add faster "
          "devices",
          limits_.max_latency, finalist.name, finalist.trial.latency);
    }
    challenge(std::move(finalist));
  }

  // Where the stages are given, only their seats matter.
  bool was_tried(const Placement& placement) const {
    return std::ranges::any_of(tried_, [&](const Placement& other) {
      if (!subject_.has_fixed_stages()) return other == placement;
      const auto same_seat = [&](std::size_t node) { return other.seat_of(node) == placement.seat_of(node); };
      return other.seats == placement.seats &&
             std::ranges::all_of(std::views::iota(std::size_t{0}, other.stage_of.size()), same_seat);
    });
  }

  Finalist timed(const CostTable& table, Placement placement, bool mirrored) {
    tried_.push_back(placement);
    Finalist finalist(subject_, table, std::move(placement), options_.devices);
    try {
      finalist.time(subject_, mirrored);
    } catch (const Error& error) {
      if (has_gpu_pool(devices_)) log::warning("{} failed: {}", finalist.name, error.what());
      throw;
    }
    return finalist;
  }

  // Searches again with the times that the stages really took. Returns whether that gave a better finalist.
  bool improve(Finalist& finalist, SearchLimits limits) {
    const bool too_slow = finalist.trial.latency > limits_.max_latency;
    if (!too_slow && finalist.placement.seats.size() == 1) return false;
    const Estimate measured = estimate(finalist.table, finalist.placement);
    limits.max_latency *= measured.latency / finalist.trial.latency;
    std::optional<Placement> placement;
    try {
      placement = find(finalist.table, limits).placement;
    } catch (const Error&) {
      return false;
    }
    const double gain = measured.time_per_sample / estimate(finalist.table, *placement).time_per_sample;
    if ((!too_slow && gain < kWorthMoving) || was_tried(*placement)) return false;
    log::info("moving the cuts by the stages' measured times");
    // On other cores: if a slow core made the stage look slow, the moved cuts now turn out worse.
    Finalist moved = timed(finalist.table, std::move(*placement), !finalist.was_mirrored);
    const bool better =
        moved.trial.latency <= limits_.max_latency && moved.unevenness() < finalist.unevenness();
    if (too_slow || better) finalist = std::move(moved);
    return too_slow || better;
  }

  // A machine's speed drifts, so a challenger must also win a rematch.
  void challenge(Finalist challenger) {
    const auto wins = [&] { return challenger.trial.rate > kClearWin * best_->trial.rate; };
    if (best_ && wins()) {
      for (Finalist* side : {&*best_, &challenger}) {
        log::info("timing {} again", side->name);
        side->trial.rate = run_trial(subject_, side->built.pipeline, side->trial.latency).rate;
      }
    }
    if (!best_) {
      best_ = std::move(challenger);
      return;
    }
    if (wins()) std::swap(*best_, challenger);
    losers_.emplace_back(challenger.name, challenger.trial.rate);
  }

  // Two threads of one core run the same stage, so that they share its weights in the core's caches.
  void try_siblings(Finalist doubled) {
    if (devices_.siblings.empty() || !options_.replicas) return;
    Subject::Built& built = doubled.built;
    for (std::size_t stage = 0; stage < built.seat_of_stage.size(); ++stage) {
      std::vector<Device>& devices = built.pipeline.stages[stage].devices;
      for (std::size_t i = 0, count = built.seat_of_stage[stage] ? devices.size() : 0; i < count; ++i) {
        if (auto sibling = devices_.sibling_of(devices[i])) devices.push_back(std::move(*sibling));
      }
    }
    doubled.name += ", doubled on the SMT siblings";
    log::info("timing {}", doubled.name);
    doubled.trial = run_trial(subject_, built.pipeline, doubled.trial.latency);
    if (doubled.trial.latency <= limits_.max_latency) challenge(std::move(doubled));
  }

  double gap_of(const Finalist& finalist) const {
    const Estimate own = estimate(finalist.table, finalist.placement);
    SearchLimits limits = limits_;
    limits.max_latency = std::max(limits.max_latency, own.latency * (1 + 1e-6));
    double bound = 0;
    try {
      bound = search(finalist.table, limits).lower_bound;
    } catch (const Error&) {  // a search that is not exact may miss the finalist itself
      limits.max_latency = kUnlimited;
      bound = search(finalist.table, limits).lower_bound;
    }
    return std::max(0.0, (own.time_per_sample / bound) - 1);
  }

  Plan timed_plan(const Finalist& winner) const {
    const Trial& trial = winner.trial;
    return {winner.built.pipeline, reason(winner),
            Forecast{trial.rate, trial.latency, trial.bottleneck, gap_of(winner), true}, trial.check};
  }

  Plan untimed_plan() const {
    const auto [placement, lower_bound] = find(table_, limits_);
    const Estimate expected = estimate(table_, placement);
    const Finalist only(subject_, table_, placement, options_.devices);
    const auto slowest =
        std::ranges::find(only.built.seat_of_stage, expected.bottleneck) - only.built.seat_of_stage.begin();
    Plan plan{
        only.built.pipeline, reason(only),
        Forecast{1 / expected.time_per_sample,
                 expected.latency + round_trips(std::ranges::count_if(only.built.pipeline.stages,
                                                                      &Stage::has_remote_replica)),
                 only.built.pipeline.stages[slowest].name, (expected.time_per_sample / lower_bound) - 1}};
    return subject_.cutter() != nullptr ? subject_.baseline().checked(std::move(plan), *subject_.cutter())
                                        : plan;
  }

  std::string reason(const Finalist& winner) const {
    if (options_.stages && losers_.empty() && !subject_.has_fixed_stages()) {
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

  Subject& subject_;
  const PartitionOptions& options_;
  const Effort effort_;
  DevicePools devices_;
  SearchLimits limits_;
  CostTable table_;

  std::vector<Placement> tried_;
  std::optional<Finalist> best_;
  std::vector<std::pair<std::string, double>> losers_;  // with their rates
  std::optional<Error> refusal_;
};

}  // namespace

DevicePools pools_for(const Subject& subject, const PartitionOptions& options) {
  const Topology topology = read_topology();
  const std::vector<Device>& named = options.devices;
  const bool has_hosts = !hosts_among(named).empty();  // then each device stands for a machine
  if (has_hosts ||
      (options.stages ? named.size() >= *options.stages : std::ranges::count_if(named, &Device::is_cpu) > 1))
    return pool_whole_devices(topology, named);
  std::vector<int> cpus;
  for (const Device& core : single_cores(named.empty() ? options.spare_devices : named))
    cpus.push_back(core.cpus().front());
  if (!subject.has_work_for_cpus()) cpus.clear();
  DevicePools pools = pool_single_cores(topology, cpus, options.stages.value_or(2));
  for (const Device& gpu : gpus_for(subject.given(), named)) {
    if (named.empty() && free_bytes_of(gpu) < info_of(gpu).memory_bytes / 20) {
      log::warning("planning without {}, whose memory is in use", gpu.name());
    } else {
      pools.add_gpu(gpu);
    }
  }
  return pools;
}

Plan choose_plan(Subject& subject, const PartitionOptions& options, Effort effort) {
  return Planner(subject, options, effort).plan();
}

}  // namespace sluice
