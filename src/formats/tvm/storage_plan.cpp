#include "formats/tvm/storage_plan.h"

#include <algorithm>
#include <limits>
#include <map>

namespace sluice::tvm {
namespace {

constexpr std::size_t kPastTheEnd = std::numeric_limits<std::size_t>::max();

// For each entry, the last node that needs it or a view of it.
std::vector<std::size_t> last_uses(const Graph& graph) {
  std::vector<std::size_t> last(graph.entries.size());
  for (const std::size_t head : graph.heads) last[head] = kPastTheEnd;
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (const std::size_t output : node.outputs) last[output] = std::max(last[output], index);
    for (const std::size_t input : node.inputs) last[input] = std::max(last[input], index);
    if (node.is_view()) last[node.inputs[0]] = std::max(last[node.inputs[0]], last[node.outputs[0]]);
  }
  return last;
}

using IdleBuffers = std::multimap<std::size_t, std::size_t>;  // by size

// The smallest that is large enough, or else the largest, which then grows the least.
std::size_t take_best(IdleBuffers& idle, std::size_t bytes) {
  auto best = idle.lower_bound(bytes);
  if (best == idle.end()) --best;
  return idle.extract(best).mapped();
}

}  // namespace

StoragePlan plan_storage(const Graph& graph) {
  using enum StoragePlan::Use;
  const std::vector<std::size_t> last = last_uses(graph);
  StoragePlan plan{.buffer_of = std::vector<std::size_t>(graph.entries.size())};
  std::map<std::size_t, IdleBuffers> idle_by_device;
  std::vector<std::vector<std::size_t>> dead_after(graph.nodes.size());  // entries, by node

  const auto place = [&](std::size_t entry, StoragePlan::Use use) {
    const std::size_t bytes = graph.entries[entry].bytes();
    IdleBuffers& idle = idle_by_device[graph.entries[entry].device_type];
    const std::size_t buffer =
        use == kScratch && !idle.empty() ? take_best(idle, bytes) : plan.buffers.size();
    if (buffer == plan.buffers.size()) plan.buffers.push_back({use});
    plan.buffers[buffer].bytes = std::max(plan.buffers[buffer].bytes, bytes);
    plan.buffer_of[entry] = buffer;
    if (use == kScratch) dead_after[last[entry]].push_back(entry);
  };
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (node.is_argument()) {
      place(node.outputs[0], kArgument);
    } else if (node.is_view()) {
      plan.buffer_of[node.outputs[0]] = plan.buffer_of[node.inputs[0]];
    } else {
      for (const std::size_t entry : node.outputs)
        place(entry, last[entry] == kPastTheEnd ? kOutput : kScratch);
    }
    for (const std::size_t entry : dead_after[index]) {
      const std::size_t buffer = plan.buffer_of[entry];
      idle_by_device[graph.entries[entry].device_type].emplace(plan.buffers[buffer].bytes, buffer);
    }
  }
  return plan;
}

}  // namespace sluice::tvm
