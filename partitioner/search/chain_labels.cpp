#include "partitioner/search/chain_labels.h"

#include <algorithm>
#include <cmath>

namespace sluice::planning {

ChainLabels::ChainLabels(const Problem& problem, const GrowingStage& stage, double target,
                         std::size_t most_ways)
    : problem_(problem),
      stage_(stage),
      target_(target),
      most_ways_(most_ways),
      places_{{{{.spare = problem.devices}}, stage.total_work()}},
      most_time_(problem.modes.size()) {}

void ChainLabels::depart_from(Place place) {
  origin_ = place;
  std::ranges::fill(most_time_, -1);
  for (const Way& way : places_[place].ways) {
    for (std::size_t i = 0; i < most_time_.size(); ++i) {
      const std::size_t room = way.spare[problem_.modes[i].pool()] / problem_.modes[i].width;
      if (room == 0) continue;
      const double time = target_ * static_cast<double>(problem_.limits.replicas ? room : 1);
      most_time_[i] = std::max(most_time_[i], std::min(time, problem_.limits.max_latency / problem_.batch));
    }
  }
}

bool ChainLabels::may_grow() const {
  for (std::size_t i = 0; i < most_time_.size(); ++i) {
    if (stage_.compute_time(i) <= most_time_[i] && stage_.weight_bytes() <= problem_.modes[i].memory)
      return true;
  }
  return false;
}

bool ChainLabels::can_finish(const Way& way, bool is_last) const {
  const std::optional<std::size_t> stages = problem_.limits.stages;
  if (stages && (is_last ? way.stages != *stages : way.stages >= *stages)) return false;
  if (is_last) return way.latency <= problem_.limits.max_latency;

  constexpr double kRounding = 1e-11;  // the work that is left is a difference of long sums
  const auto left = [&](std::size_t i) {
    return arrivals_.work_left[i] - (kRounding * stage_.total_work()[i]);
  };
  const std::vector<Prices>& prices = stage_.prices();
  for (std::size_t i = 0; i < prices.size(); ++i) {
    const double price = price_of(way.spare, prices[i]);
    if (price == 0 || left(i) > target_ * price) return false;
  }
  return way.latency + (problem_.batch * left(prices.size())) <= problem_.limits.max_latency;
}

bool ChainLabels::try_stage(bool is_last) {
  const Stop& origin = places_[origin_];
  const std::vector<std::size_t>& pool_of_stage = problem_.limits.pool_of_stage;
  arrivals_.ways.clear();
  arrivals_.work_left = stage_.left_of(origin.work_left);
  for (std::size_t index = 0; index < problem_.modes.size(); ++index) {
    const Mode& mode = problem_.modes[index];
    const double time = stage_.run_time(index);
    if (time > most_time_[index] || stage_.weight_bytes() > mode.memory) continue;
    const Split::UniformGroup group{
        index, time <= target_ ? 1 : static_cast<std::size_t>(std::ceil(time / target_)), time};
    const std::size_t devices = group.replicas * mode.width;
    for (std::uint32_t i = 0; i < origin.ways.size(); ++i) {
      const Way& last = origin.ways[i];
      if (devices > last.spare[mode.pool()]) continue;
      if (last.stages < pool_of_stage.size() && pool_of_stage[last.stages] != mode.pool()) continue;
      Way way{last.spare,
              last.stages + 1,
              last.latency + (problem_.batch * time),
              std::max(last.slowest, group.load()),
              origin_,
              i,
              group};
      way.spare[mode.pool()] -= static_cast<std::uint16_t>(devices);
      if (can_finish(way, is_last)) arrivals_.ways.push_back(way);
    }
  }
  return !arrivals_.ways.empty();
}

// Latency also decides between ways with the same devices: less of it means that less crosses.
bool ChainLabels::beats(const Way& first, const Way& second) const {
  if (problem_.limits.stages && first.stages != second.stages) return false;
  if (!std::ranges::equal(first.spare, second.spare, std::greater_equal())) return false;
  return first.latency <= second.latency ||
         (problem_.limits.max_latency == kUnlimited && first.spare != second.spare);
}

void ChainLabels::arrive_at(Place place) {
  if (place >= places_.size()) places_.resize(place + 1);
  places_[place].work_left = arrivals_.work_left;
  std::vector<Way>& ways = places_[place].ways;
  for (const Way& way : arrivals_.ways) {
    if (std::ranges::any_of(ways, [&](const Way& other) { return beats(other, way); })) continue;
    std::erase_if(ways, [&](const Way& other) { return beats(way, other); });
    ways.push_back(way);
    if (ways.size() <= most_ways_) continue;
    const auto worth = [&](const Way& kept) { return price_of(kept.spare, stage_.prices().front()); };
    ways.erase(std::ranges::min_element(ways, {}, worth));
  }
}

std::vector<ChainLabels::Step> ChainLabels::steps_to(Place place) const {
  std::vector<Step> steps;
  for (const Way* way = &*std::ranges::min_element(places_[place].ways, {}, &Way::slowest); place != 0;
       way = &places_[place].ways[way->from_way]) {
    steps.push_back({way->from, place, way->group});
    place = way->from;
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace sluice::planning
