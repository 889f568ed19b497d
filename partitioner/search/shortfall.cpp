#include "partitioner/search/shortfall.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "partitioner/search/bounds.h"
#include "partitioner/search/chains.h"

namespace sluice::planning {
namespace {

// The least value above `low` that passes, to four digits or as near as two seconds get. `high` passes.
template <typename Test>
double least_passing(double low, double high, const Test& passes) {
  const Deadline deadline(Clock::now() + std::chrono::seconds(2));
  for (int step = 0; step < 64 && high - low > 1e-4 * high && !deadline.passed(); ++step) {
    const double middle = (low + high) / 2;
    (passes(middle) ? high : low) = middle;
  }
  return high;
}

std::string bytes_text(double bytes) {
  return format_bytes(static_cast<std::uint64_t>(std::ceil(std::min(bytes, 0x1p63))));
}

class Shortfall {
 public:
  Shortfall(const CostTable& table, const Blocks& blocks, const std::vector<std::size_t>& batches,
            const SearchLimits& limits)
      : table_(table), blocks_(blocks), batches_(batches), limits_(limits) {}

  [[noreturn]] void explain() {
    if (fits(0, kUnlimited)) explain_latency();
    if (fits(kUnlimited, kUnlimited)) explain_memory();
    const Problem problem(with_more_memory(kUnlimited), blocks_, batches_.back(), limits_);
    for (std::size_t node = 0; node < blocks_.block_of.size(); ++node) {
      if (least_time(problem, blocks_.block_of[node]) != kUnlimited) continue;
      fail("none of the devices can run node {} with the nodes that it must stay with; add one that can",
           quote(table_.graph.nodes[node].name));
    }
    fail(
        "no arrangement within these limits puts every node on a device that can run it; add a device, or "
        "lift a limit");
  }

 private:
  CostTable with_more_memory(double bytes) const {
    CostTable table = table_;
    for (CostTable::Pool& pool : table.pools) pool.memory += bytes;
    return table;
  }

  bool fits(double more_memory, double max_latency) const {
    const CostTable table = with_more_memory(more_memory);
    SearchLimits limits = limits_;
    limits.max_latency = max_latency;
    return std::ranges::any_of(
        batches_, [&](std::size_t batch) { return some_chain_fits(Problem(table, blocks_, batch, limits)); });
  }

  [[noreturn]] void explain_latency() const {
    double low = kUnlimited;
    for (const std::size_t batch : batches_)
      low = std::min(low, least_latency(Problem(table_, blocks_, batch, limits_)));
    double high = std::max(low, limits_.max_latency) * (1 + kTolerance);
    while (!fits(0, high)) {
      low = high;
      high *= 2;
    }
    const double least = least_passing(low, high, [&](double latency) { return fits(0, latency); });
    fail(
        "no arrangement has a latency within {:.4g}{}: the least found is {:.4g}{}; raise the limit, or add "
        "faster devices",
        limits_.max_latency, table_.unit_suffix(), least, table_.unit_suffix());
  }

  [[noreturn]] void explain_memory() const {
    double needed = 0;
    for (const CostGraph::Node& node : table_.graph.nodes) needed += node.weight_bytes;
    double present = 0;
    for (const CostTable::Pool& pool : table_.pools) {
      if (pool.memory != kUnlimited) present += pool.memory * static_cast<double>(pool.ids.size());
    }
    const double more = least_passing(0, needed, [&](double bytes) { return fits(bytes, kUnlimited); });
    const std::string totals =
        needed > present ? fmt::format("so at least {} of memory is missing", bytes_text(needed - present))
                         : std::string("but its nodes do not divide among them, so memory is missing");
    fail(
        "the model does not fit: it needs {} and the devices have {}, {}; it would fit with {} more on each "
        "device",
        bytes_text(needed), bytes_text(present), totals, bytes_text(more));
  }

  const CostTable& table_;
  const Blocks& blocks_;
  const std::vector<std::size_t>& batches_;
  const SearchLimits& limits_;
};

}  // namespace

void explain_shortfall(const CostTable& table, const Blocks& blocks, const std::vector<std::size_t>& batches,
                       const SearchLimits& limits) {
  Shortfall(table, blocks, batches, limits).explain();
}

}  // namespace sluice::planning
