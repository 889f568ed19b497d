#include "partitioner/search/probes.h"

#include <boost/dynamic_bitset.hpp>
#include <unordered_map>

namespace sluice::planning {
namespace {

using BlockSet = boost::dynamic_bitset<>;
using Place = ChainLabels::Place;

constexpr std::size_t kMostWaysTimesModes = 96;
constexpr std::size_t kMostExactBlocks = 2048;
constexpr std::size_t kMostPlaces = 300'000;

// Reaches each place above a given one exactly once, by adding blocks in ascending order.
class PlaceWalk {
 public:
  PlaceWalk(const Blocks& blocks, BlockSet start)
      : blocks_(blocks), place_(std::move(start)), ready_(blocks.size()), waits_for_(blocks.size()) {
    for (Block block = 0; block < blocks.size(); ++block) {
      for (const Block before : blocks.predecessors[block]) waits_for_[block] += place_[before] ? 0 : 1;
      ready_[block] = !place_[block] && waits_for_[block] == 0;
    }
  }

  const BlockSet& place() const { return place_; }

  // `enter` takes the block that was added, and says whether to go on above that place.
  template <typename Enter, typename Leave>
  void walk(const Enter& enter, const Leave& leave) {
    walk_from(ready_.find_first(), enter, leave);
  }

 private:
  template <typename Enter, typename Leave>
  void walk_from(std::size_t block, const Enter& enter, const Leave& leave) {
    for (; block != BlockSet::npos; block = ready_.find_next(block)) {
      place_.set(block);
      if (enter(static_cast<Block>(block))) {
        for (const Block next : blocks_.successors[block]) ready_[next] = --waits_for_[next] == 0;
        walk_from(ready_.find_next(block), enter, leave);
        for (const Block next : blocks_.successors[block]) {
          ++waits_for_[next];
          ready_.reset(next);
        }
      }
      leave();
      place_.reset(block);
    }
  }

  const Blocks& blocks_;
  BlockSet place_;
  BlockSet ready_;
  std::vector<std::uint32_t> waits_for_;
};

// Numbers the places that were reached, and lists them by size.
class PlaceIndex {
 public:
  explicit PlaceIndex(std::size_t block_count) : by_size_(block_count + 1) { number(BlockSet(block_count)); }

  Place number(const BlockSet& blocks) {
    const auto [entry, is_new] = numbers_.try_emplace(blocks, static_cast<Place>(sets_.size()));
    if (is_new) {
      sets_.push_back(&entry->first);
      by_size_[blocks.count()].push_back(entry->second);
    }
    return entry->second;
  }

  const BlockSet& blocks_of(Place place) const { return *sets_[place]; }
  const std::vector<Place>& of_size(std::size_t size) const { return by_size_[size]; }

 private:
  std::unordered_map<BlockSet, Place> numbers_;
  std::vector<const BlockSet*> sets_;
  std::vector<std::vector<Place>> by_size_;
};

Split split_by_places(const std::vector<ChainLabels::Step>& steps, const PlaceIndex& places) {
  Split split{.group_of = std::vector<std::uint32_t>(places.blocks_of(0).size())};
  for (const auto& [from, to, group] : steps) {
    const BlockSet own = places.blocks_of(to) - places.blocks_of(from);
    for (std::size_t block = own.find_first(); block != BlockSet::npos; block = own.find_next(block)) {
      split.group_of[block] = static_cast<std::uint32_t>(split.groups.size());
    }
    split.groups.push_back(group);
  }
  return split;
}

}  // namespace

std::optional<Split> probe_order(const Problem& problem, GrowingStage& stage, double target,
                                 Deadline deadline, const std::vector<Block>& order,
                                 const std::vector<std::size_t>& cuts) {
  ChainLabels labels(problem, stage, target,
                     std::max<std::size_t>(4, kMostWaysTimesModes / problem.modes.size()));
  const auto last = static_cast<Place>(cuts.size() - 1);
  for (Place from = 0; from < last && !deadline.passed(); ++from) {
    if (!labels.reached(from)) continue;
    labels.depart_from(from);
    for (Place to = from + 1; to <= last && labels.may_grow(); ++to) {
      for (std::size_t i = cuts[to - 1]; i < cuts[to]; ++i) stage.push(order[i]);
      if (labels.try_stage(to == last)) labels.arrive_at(to);
    }
    stage.clear();
  }
  if (!labels.reached(last)) return std::nullopt;
  Split split{.group_of = std::vector<std::uint32_t>(order.size())};
  for (const auto& [from, to, group] : labels.steps_to(last)) {
    for (std::size_t i = cuts[from]; i < cuts[to]; ++i) {
      split.group_of[order[i]] = static_cast<std::uint32_t>(split.groups.size());
    }
    split.groups.push_back(group);
  }
  return split;
}

std::optional<Split> probe_graph(const Problem& problem, GrowingStage& stage, double target,
                                 Deadline deadline) {
  const std::size_t count = problem.blocks.size();
  ChainLabels labels(problem, stage, target, std::numeric_limits<std::size_t>::max());
  PlaceIndex places(count);
  for (std::size_t size = 0; size < count && !deadline.passed(); ++size) {
    for (const Place from : places.of_size(size)) {
      labels.depart_from(from);
      PlaceWalk walk(problem.blocks, places.blocks_of(from));
      const auto enter = [&](Block block) {
        stage.push(block);
        if (deadline.passed_lately() || !labels.may_grow()) return false;
        if (labels.try_stage(size + stage.blocks().size() == count))
          labels.arrive_at(places.number(walk.place()));
        return true;
      };
      walk.walk(enter, [&] { stage.pop(); });
    }
  }
  if (places.of_size(count).empty()) return std::nullopt;
  return split_by_places(labels.steps_to(places.of_size(count).front()), places);
}

bool has_few_enough_places(const Blocks& blocks) {
  if (blocks.size() > kMostExactBlocks) return false;
  std::size_t count = 0;
  PlaceWalk(blocks, BlockSet(blocks.size())).walk([&](Block) { return ++count <= kMostPlaces; }, [] {});
  return count <= kMostPlaces;
}

}  // namespace sluice::planning
