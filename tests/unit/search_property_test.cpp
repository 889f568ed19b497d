#include <map>
#include <numeric>
#include <random>
#include <set>

#include "partitioner/search/search.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

// Devices of one pool that run one timing.
struct ReplicaSet {
  std::size_t pool = 0;
  std::size_t timing = 0;
  std::size_t replicas = 1;
};

// Tries every placement, from the definitions and with nothing of the search.
class BruteForce {
 public:
  BruteForce(const CostTable& table, const SearchLimits& limits) : table_(table), limits_(limits) {}

  double best_time() && {
    for (const std::size_t batch : {1, 2}) {
      batch_ = batch;
      place_nodes(0);
    }
    return best_;
  }

 private:
  void place_nodes(std::size_t groups) {
    if (group_of_.size() < table_.graph.nodes.size()) {
      for (std::size_t group = 0; group <= groups; ++group) {
        group_of_.push_back(group);
        place_nodes(std::max(groups, group + 1));
        group_of_.pop_back();
      }
      return;
    }
    const bool chain = is_chain(groups);
    if (separates_tied_nodes() || ((limits_.contiguous || limits_.stages) && !chain) ||
        limits_.stages.value_or(groups) != groups)
      return;
    assign_replicas(groups);
    if (groups == 1 && limits_.replicas) mix_pools(0, 0);
  }

  bool separates_tied_nodes() const {
    std::map<std::int64_t, std::size_t> group_of_tie;
    for (std::size_t node = 0; node < group_of_.size(); ++node) {
      const auto tie = table_.graph.nodes[node].group;
      if (tie && group_of_tie.emplace(*tie, group_of_[node]).first->second != group_of_[node]) return true;
    }
    return false;
  }

  // In a chain, no walk along the edges changes groups as often as there are groups.
  bool is_chain(std::size_t groups) const {
    std::vector<std::size_t> depth(groups);
    for (std::size_t round = 0; round < groups; ++round) {
      for (const CostGraph::Value& value : table_.graph.values) {
        for (const std::size_t consumer : value.consumers) {
          const std::size_t from = group_of_[value.producer];
          if (group_of_[consumer] != from)
            depth[group_of_[consumer]] = std::max(depth[group_of_[consumer]], depth[from] + 1);
        }
      }
    }
    return std::ranges::max(depth) < groups;
  }

  double run_time(std::size_t group, const ReplicaSet& replica_set) const {
    const CostTable::Pool& pool = table_.pools[replica_set.pool];
    double time = 0;
    double bytes = 0;
    for (std::size_t node = 0; node < group_of_.size(); ++node) {
      if (group_of_[node] != group) continue;
      time += pool.timings[replica_set.timing].times[node];
      bytes += table_.graph.nodes[node].weight_bytes;
    }
    for (const CostGraph::Value& value : table_.graph.values) {
      const auto crosses = [&](std::size_t consumer) {
        return (group_of_[consumer] == group) != (group_of_[value.producer] == group);
      };
      if (std::ranges::any_of(value.consumers, crosses)) {
        time += (value.bytes * pool.time_per_byte) + (pool.time_per_transfer / static_cast<double>(batch_));
      }
    }
    return bytes <= pool.memory ? time : kUnlimited;
  }

  std::vector<ReplicaSet> possible_replica_sets(std::size_t pool) const {
    std::size_t spare = table_.pools[pool].ids.size();
    for (const ReplicaSet& replica_set : replica_sets_)
      spare -= replica_set.pool == pool
                   ? replica_set.replicas * table_.pools[pool].timings[replica_set.timing].width
                   : 0;
    std::vector<ReplicaSet> replica_sets;
    for (std::size_t timing = 0; timing < table_.pools[pool].timings.size(); ++timing) {
      const auto& [width, batch, times] = table_.pools[pool].timings[timing];
      for (std::size_t replicas = 1;
           batch == batch_ && replicas * width <= spare && (limits_.replicas || replicas == 1); ++replicas) {
        replica_sets.push_back({pool, timing, replicas});
      }
    }
    return replica_sets;
  }

  void assign_replicas(std::size_t groups, double slowest = 0, double latency = 0) {
    if (latency > limits_.max_latency || slowest >= best_) return;
    if (replica_sets_.size() == groups) best_ = slowest;
    for (std::size_t pool = 0; pool < table_.pools.size() && replica_sets_.size() < groups; ++pool) {
      for (const ReplicaSet& replica_set : possible_replica_sets(pool)) {
        const double time = run_time(replica_sets_.size(), replica_set);
        replica_sets_.push_back(replica_set);
        assign_replicas(groups, std::max(slowest, time / static_cast<double>(replica_set.replicas)),
                        latency + (static_cast<double>(batch_) * time));
        replica_sets_.pop_back();
      }
    }
  }

  void mix_pools(std::size_t pool, double rate) {
    if (pool == table_.pools.size()) {
      if (rate > 0) best_ = std::min(best_, 1 / rate);
      return;
    }
    mix_pools(pool + 1, rate);
    for (const ReplicaSet& replica_set : possible_replica_sets(pool)) {
      const double time = run_time(0, replica_set);
      if (static_cast<double>(batch_) * time > limits_.max_latency) continue;
      mix_pools(pool + 1, time > 0 ? rate + (static_cast<double>(replica_set.replicas) / time) : kUnlimited);
    }
  }

  const CostTable& table_;
  const SearchLimits& limits_;
  std::size_t batch_ = 1;
  std::vector<std::size_t> group_of_;
  std::vector<ReplicaSet> replica_sets_;
  double best_ = kUnlimited;
};

class TableMaker {
 public:
  explicit TableMaker(int seed) : random_(seed) {}

  CostTable table() {
    CostTable table{.graph = graph()};
    std::vector<bool> is_free;
    while (is_free.size() < table.graph.nodes.size()) is_free.push_back(one_in(5));
    for (std::size_t pools = 1 + (random_() % 2); table.pools.size() < pools;)
      table.pools.push_back(pool(is_free));
    return table;
  }

  SearchLimits limits(const CostTable& table) {
    SearchLimits limits{.replicas = one_in(2), .contiguous = one_in(2), .budget = std::chrono::hours(1)};
    if (one_in(3)) limits.max_latency = amount(40) + 0.3;
    std::size_t devices = 0;
    for (const CostTable::Pool& pool : table.pools) devices += pool.ids.size();
    if (one_in(4)) limits.stages = 1 + (random_() % devices);
    return limits;
  }

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }
  double amount(unsigned most) { return static_cast<double>(random_() % (most + 1)); }

  // The nodes are in no particular order.
  CostGraph graph() {
    CostGraph graph;
    std::vector<std::size_t> order(1 + (random_() % 7));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    for (std::size_t i = 0; i < order.size(); ++i) {
      graph.nodes.push_back(
          {.weight_bytes = amount(4), .group = one_in(6) ? std::optional<std::int64_t>(1) : std::nullopt});
      for (std::size_t outputs = 1 + (random_() % 2); outputs > 0; --outputs) {
        std::set<std::size_t> readers;
        for (std::size_t later = i + 1; later < order.size(); ++later) {
          if (one_in(4)) readers.insert(order[later]);
        }
        if (!readers.empty())
          graph.values.push_back({"", order[i], {readers.begin(), readers.end()}, amount(6)});
      }
    }
    return graph;
  }

  CostTable::Pool pool(const std::vector<bool>& is_free) {
    CostTable::Pool pool{"device",
                         std::vector<int>(1 + (random_() % 3)),
                         one_in(2) ? kUnlimited : 3 + amount(8),
                         amount(2) / 4,
                         amount(1) / 2,
                         {{1, 1}}};
    if (one_in(3)) pool.timings.push_back({2, 1});
    if (one_in(4)) pool.timings.push_back({1, 2});
    for (CostTable::Timing& timing : pool.timings) {
      for (const bool free : is_free)
        timing.times.push_back(free ? 0 : amount(12) / static_cast<double>(timing.width));
      if (one_in(8)) timing.times[random_() % timing.times.size()] = kUnlimited;
    }
    return pool;
  }

  std::mt19937 random_;
};

void expect_within_limits(const CostTable& table, const SearchLimits& limits, const Placement& placement) {
  const Estimate expected = estimate(table, placement);
  EXPECT_LE(expected.latency, limits.max_latency);
  EXPECT_NO_THROW(assign_ids(table, placement));
  for (std::size_t group = 0; group < placement.groups.size(); ++group) {
    EXPECT_TRUE(limits.replicas || placement.groups[group].size() == 1);
    for (const Placement::Replica& replica : placement.groups[group])
      EXPECT_LE(expected.groups[group].weight_bytes, table.pools[replica.pool].memory);
  }
  for (const CostGraph::Value& value : table.graph.values) {
    for (const std::size_t consumer : value.consumers)
      EXPECT_LE(placement.stage_of[value.producer], placement.stage_of[consumer]);
  }
  const std::size_t stages = std::set(placement.stage_of.begin(), placement.stage_of.end()).size();
  EXPECT_EQ(stages, placement.group_of_stage.size());
  EXPECT_EQ(stages, limits.stages.value_or(limits.contiguous ? placement.groups.size() : stages));
}

TEST(SearchProperty, EqualsBruteForceAndItsBoundIsNeverAbove) {
  std::map<std::string, int> seen;
  for (int seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    TableMaker maker(seed);
    CostTable table = maker.table();
    const SearchLimits limits = maker.limits(table);
    for (CostTable::Pool& pool :
         table.pools) {  // with fewer devices at one batch size, stages would share them
      if (limits.stages) std::erase_if(pool.timings, [](const auto& timing) { return timing.batch > 1; });
    }
    const double optimum = BruteForce(table, limits).best_time();
    if (optimum == kUnlimited) {
      EXPECT_THROW(search(table, limits), Error);
      ++seen["nothing fits"];
      continue;
    }
    const auto [placement, lower_bound] = search(table, limits);
    ASSERT_NEAR(estimate(table, placement).time_per_sample, optimum, 1e-7);
    ASSERT_LE(lower_bound, optimum + 1e-9);
    expect_within_limits(table, limits, placement);
    seen["shared groups"] += placement.groups.size() < placement.group_of_stage.size() ? 1 : 0;
    seen["replicated stages"] += placement.groups.size() > 1 && placement.groups.front().size() > 1 ? 1 : 0;
    seen["batches"] += placement.batch(table) > 1 ? 1 : 0;
  }
  EXPECT_THAT(seen,
              testing::AllOf(testing::SizeIs(4), testing::Each(testing::Pair(testing::_, testing::Ge(10)))));
}

}  // namespace
}  // namespace sluice::test
