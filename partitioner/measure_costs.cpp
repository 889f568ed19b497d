#include "partitioner/measure_costs.h"

#include "core/log.h"
#include "core/text.h"

namespace sluice {
namespace {

// Round figures: they steer near-ties towards the smaller cut, and timing the finalists corrects the rest.
constexpr double kBytesPerSecond = 30e9;
constexpr double kBytesPerSecondBetweenNumaNodes = 10e9;
constexpr double kSecondsPerTensor = 0.5e-6;

constexpr double kLeastSeconds = 1e-9;  // so that every plan has a rate

}  // namespace

CostTable measure_costs(Subject& subject, const CorePools& cores, const std::vector<std::size_t>& batches) {
  CostTable table;
  std::optional<Measurement> first;
  const auto time_nodes = [&](const Device& device, std::size_t batch) {
    const std::vector<NamedTensor> inputs = subject.baseline().batch_of(batch);
    log::info("measuring on {} with {}", device.name(), describe_shapes(inputs));
    std::vector<double> times =
        first ? subject.time_nodes(inputs, device) : first.emplace(subject.measure(device)).seconds;
    for (double& time : times) time = std::max(kLeastSeconds, time / static_cast<double>(batch));
    return times;
  };
  for (const auto& [cpus, widths] : cores.pools) {
    CostTable::Pool pool{
        .kind = "cpu",
        .ids = cpus,
        .time_per_byte = 1 / (cores.spans_numa_nodes ? kBytesPerSecondBetweenNumaNodes : kBytesPerSecond),
        .time_per_transfer = kSecondsPerTensor};
    for (const std::size_t width : widths) {
      const Device device(std::vector(cpus.begin(), cpus.begin() + static_cast<std::ptrdiff_t>(width)));
      for (const std::size_t batch : batches)
        pool.timings.push_back({width, batch, time_nodes(device, batch)});
    }
    table.pools.push_back(std::move(pool));
  }
  if (first) table.graph = std::move(first->graph);
  return table;
}

}  // namespace sluice
