#include "partitioner/search/placement.h"

#include <algorithm>
#include <set>

namespace sluice {

std::size_t Placement::batch(const CostTable& table) const {
  const Replica& any = seats.front().front();
  return table.pools[any.pool].timings[any.timing].batch;
}

Estimate estimate(const CostTable& table, const Placement& placement) {
  struct Share {
    std::vector<std::size_t> nodes;
    double bytes = 0;
    double transfers = 0;
  };
  std::vector<Share> shares(placement.seats.size());
  for (std::size_t node = 0; node < table.graph.nodes.size(); ++node) {
    shares[placement.seat_of(node)].nodes.push_back(node);
  }
  for (const CostGraph::Value& value : table.graph.values) {
    std::set<std::size_t> seats{placement.seat_of(value.producer)};
    for (const std::size_t consumer : value.consumers) seats.insert(placement.seat_of(consumer));
    if (seats.size() == 1) continue;
    for (const std::size_t seat : seats) {
      shares[seat].bytes += value.bytes;
      ++shares[seat].transfers;
    }
  }

  Estimate result;
  const auto batch = static_cast<double>(placement.batch(table));
  for (std::size_t index = 0; index < shares.size(); ++index) {
    const Share& share = shares[index];
    Estimate::Seat& seat = result.seats.emplace_back();
    for (const std::size_t node : share.nodes) seat.weight_bytes += table.graph.nodes[node].weight_bytes;
    double rate = 0;
    for (const Placement::Replica& replica : placement.seats[index]) {
      const CostTable::Pool& pool = table.pools[replica.pool];
      double time = (share.bytes * pool.time_per_byte) + (share.transfers * pool.time_per_transfer / batch);
      for (const std::size_t node : share.nodes) time += pool.timings[replica.timing].times[node];
      rate += time > 0 ? 1 / time : kUnlimited;
      seat.run_time = std::max(seat.run_time, batch * time);
    }
    seat.time_per_sample = rate > 0 ? 1 / rate : kUnlimited;
    result.latency += seat.run_time;
    if (seat.time_per_sample > result.time_per_sample) {
      result.time_per_sample = seat.time_per_sample;
      result.bottleneck = index;
    }
  }
  return result;
}

std::vector<SeatIds> deal_ids(const CostTable& table, const Placement& placement) {
  struct Claim {
    std::size_t pool;
    std::size_t width;
    std::vector<int>* ids;
  };
  std::vector<SeatIds> seats(placement.seats.size());
  std::vector<Claim> claims;
  for (std::size_t seat = 0; seat < seats.size(); ++seat) {
    seats[seat].resize(placement.seats[seat].size());
    for (std::size_t i = 0; i < seats[seat].size(); ++i) {
      const auto [pool, timing] = placement.seats[seat][i];
      claims.push_back({pool, table.pools[pool].timings[timing].width, &seats[seat][i]});
    }
  }
  std::ranges::stable_sort(claims, std::greater(), &Claim::width);
  std::vector<std::size_t> dealt(table.pools.size());
  for (const auto& [pool, width, ids] : claims) {
    while (ids->size() < width) ids->push_back(table.pools[pool].ids.at(dealt[pool]++));
  }
  return seats;
}

}  // namespace sluice
