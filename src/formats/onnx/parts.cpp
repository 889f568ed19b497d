#include "formats/onnx/parts.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

namespace sluice {
namespace {

// Each costs a hand-over and a compilation. The nodes after them stay together with the refused ones.
constexpr std::size_t kMostAcceptedPhases = 12;

// Even phases hold the refused nodes, and odd ones the accepted products. Any other node follows its inputs.
std::vector<std::size_t> assign_phases(const SplitGraph& graph, const std::vector<int>& order,
                                       const std::vector<std::string>& refusals) {
  const GraphIndex& index = graph.index();
  std::vector<std::size_t> phases(refusals.size());
  for (const int node : order) {
    std::size_t& phase = phases[node];
    for (const std::string& name : graph.streamed_reads(node))
      phase = std::max(phase, phases[index.producer(name)]);
    const bool is_refused = !refusals[node].empty();
    const bool is_odd = phase % 2 == 1;
    if (is_refused ? is_odd : !is_odd && multiplies_matrices(index.graph().node(node))) ++phase;
    phase = std::min(phase, 2 * kMostAcceptedPhases);
  }
  const auto holds_back = [&](int node) { return phases[node] == 0 && !refusals[node].empty(); };
  if (std::ranges::none_of(order, holds_back)) std::ranges::replace(phases, 0U, 1U);
  return phases;
}

// `products` are places in the order. A part begins with a product, so that no fusion is lost.
std::vector<std::size_t> choose_cuts(std::span<const std::size_t> products, const std::vector<int>& crossings,
                                     std::size_t each) {
  std::vector<std::size_t> cuts;
  while (2 * products.size() > 3 * each) {
    const auto rank = [&](std::size_t count) {
      return std::pair(crossings[products[count]], std::max(count, each) - std::min(count, each));
    };
    std::size_t best = each;
    for (std::size_t count = (each + 1) / 2; count <= 3 * each / 2; ++count) {
      if (rank(count) < rank(best)) best = count;
    }
    cuts.push_back(products[best]);
    products = products.subspan(best);
  }
  return cuts;
}

}  // namespace

std::vector<int> count_crossings(const SplitGraph& graph, const std::vector<int>& order) {
  std::vector<std::size_t> place_of(graph.index().graph().node_size());
  std::map<std::string, std::size_t> last_reader;
  for (std::size_t place = 0; place < order.size(); ++place) {
    place_of[order[place]] = place;
    for (const std::string& name : graph.streamed_reads(order[place])) last_reader[name] = place;
  }
  std::vector<int> changes(order.size() + 1);
  for (const auto& [name, reader] : last_reader) {
    ++changes[place_of[graph.index().producer(name)] + 1];
    --changes[reader + 1];
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

GraphParts assign_parts(const SplitGraph& graph, const std::vector<std::string>& refusals,
                        std::size_t wanted) {
  std::vector<int> order = graph.index().live_nodes();
  std::erase_if(order, [&](int node) { return graph.copied(node); });
  const std::vector<std::size_t> phases = assign_phases(graph, order, refusals);
  std::ranges::stable_sort(order, {}, [&](int node) { return phases[node]; });

  std::map<std::size_t, std::vector<std::size_t>> products;  // by phase
  std::size_t product_count = 0;
  for (std::size_t place = 0; place < order.size(); ++place) {
    const int node = order[place];
    if (phases[node] % 2 == 0 || !multiplies_matrices(graph.index().graph().node(node))) continue;
    products[phases[node]].push_back(place);
    ++product_count;
  }
  const std::vector<int> crossings = count_crossings(graph, order);
  std::set<std::size_t> cuts;
  for (const auto& [phase, places] : products) {
    for (const std::size_t cut : choose_cuts(places, crossings, (product_count + wanted - 1) / wanted))
      cuts.insert(cut);
  }

  GraphParts parts{std::vector<std::size_t>(refusals.size()), {""}};
  for (std::size_t place = 0; place < order.size(); ++place) {
    const int node = order[place];
    if (cuts.contains(place) || (place > 0 && phases[node] != phases[order[place - 1]]))
      parts.refusals.emplace_back();
    parts.part_of[node] = parts.refusals.size() - 1;
    if (parts.refusals.back().empty()) parts.refusals.back() = refusals[node];
  }
  // The last part makes the outputs that only copied nodes write.
  for (const onnx::ValueInfoProto& output : graph.index().graph().output()) {
    const int node = graph.index().producer(output.name());
    if (node != GraphIndex::kNoNode && graph.copied(node) && parts.refusals.back().empty())
      parts.refusals.back() = refusals[node];
  }
  return parts;
}

}  // namespace sluice
