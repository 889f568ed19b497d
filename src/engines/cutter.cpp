#include "engines/cutter.h"

#include "base/text.h"

namespace sluice {

void Cutter::add_state(CostGraph& graph, const std::vector<std::vector<std::size_t>>& nodes) const {
  keep_together(graph, nodes);
  for (auto own = nodes.begin(); const auto& [input, output] : state_) {
    const auto bytes = state_bytes_.find(input);
    if (bytes != state_bytes_.end() && !own->empty()) graph.nodes[own->front()].weight_bytes += bytes->second;
    ++own;
  }
}

std::string layer_in(std::string_view name) {
  std::string_view before;
  for (const std::string_view folder : split(name, '/')) {
    for (const std::string_view part : split(folder, '.')) {
      if (!before.empty() && parse_number<unsigned>(part)) return fmt::format("{}.{}", before, part);
      const bool is_numbered = parse_number<unsigned>(part.substr(part.rfind('_') + 1)).has_value();
      if (is_numbered && (part.starts_with("layer") || part.starts_with("block"))) return std::string(part);
      before = part;
    }
  }
  return {};
}

void refuse_unknown_cut(const std::string& tensor, const std::vector<std::string>& known) {
  fail(
      "cannot cut after {}: no node that the outputs need writes it, and `sluice inspect --cuts` lists some "
      "that do; {}",
      quote(tensor), suggest(tensor, known));
}

void require_nodes_on_both_sides(const std::string& tensor, std::size_t before, std::size_t after) {
  if (before > 0 && after > 0) return;
  fail("cannot cut after {}: the stage {} it would be empty; choose another tensor", quote(tensor),
       before == 0 ? "before" : "after");
}

}  // namespace sluice
