#include <algorithm>

#include "base/text.h"
#include "engines/tvm/graph_engine.h"
#include "formats/tvm/device_copies.h"
#include "formats/tvm/split.h"

namespace sluice::tvm {
namespace {

class TvmCutter final : public Cutter {
 public:
  TvmCutter(const GraphEngine& engine, const TvmStage& whole, std::vector<NamedTensor> sample)
      : engine_(engine),
        whole_(whole),
        graph_(whole.graph()),
        sample_(std::move(sample)),
        calls_(calls_needed_for(graph_, graph_.heads)),
        names_(name_entries(graph_)) {}

  // The compiler has fused already, so any cut between nodes is as good as the whole.
  Measurement measure(std::size_t /*least_nodes*/, const Device& device) override {
    std::map<std::size_t, double> weight_bytes;  // by entry
    for (const Node& node : graph_.nodes) {
      if (const Tensor* weight = whole_.weight_of(node))
        weight_bytes[node.outputs[0]] = static_cast<double>(weight->bytes().size());
    }
    CostGraph costs;
    std::map<std::size_t, CostGraph::Value> values;  // by entry
    for (const std::size_t index : calls_) {
      const Node& node = graph_.nodes[index];
      CostGraph::Node own{node.name, node.function};
      for (const std::size_t entry : node.inputs) {
        own.weight_bytes += weight_bytes[entry];
        if (values.contains(entry)) values[entry].consumers.push_back(costs.nodes.size());
      }
      for (const std::size_t entry : node.outputs) {
        values[entry] = {.name = names_[entry],
                         .producer = costs.nodes.size(),
                         .bytes = static_cast<double>(graph_.entries[entry].bytes())};
      }
      costs.nodes.push_back(std::move(own));
    }
    for (auto& [entry, value] : values) {
      if (!value.consumers.empty()) costs.values.push_back(std::move(value));
    }
    std::vector<std::vector<std::size_t>> together = calls_of_states();
    for (std::vector<std::size_t>& nodes : together) {
      for (std::size_t& node : nodes) node = std::ranges::lower_bound(calls_, node) - calls_.begin();
    }
    add_state(costs, together);
    return {std::move(costs), time_nodes(sample_, device)};
  }

  std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                 const Device& device) const override {
    const std::vector<double> all =
        engine_.time_calls(whole_, arrange_inputs(whole_.signature(), inputs), device);
    std::vector<double> seconds;
    for (const std::size_t node : calls_) seconds.push_back(all[node]);
    return seconds;
  }

  Pipeline cut(const Assignment& assignment) const override {
    std::vector<std::vector<std::size_t>> nodes_of(std::ranges::max(assignment) + 1);
    for (std::size_t i = 0; i < calls_.size(); ++i) nodes_of[assignment.at(i)].push_back(calls_[i]);
    return split_graph(whole_, nodes_of);
  }

  Pipeline cut_after(const std::vector<std::string>& tensors) const override {
    std::vector<std::size_t> entries;
    for (const std::string& tensor : tensors) entries.push_back(entry_named(tensor));
    std::ranges::sort(entries);
    std::vector<std::vector<std::size_t>> nodes_of;
    std::vector<std::size_t> rest = calls_;
    for (const std::size_t entry : entries) {
      const std::vector<std::size_t> needed = calls_with_whole_states(entry);
      std::ranges::set_intersection(rest, needed, std::back_inserter(nodes_of.emplace_back()));
      std::erase_if(rest, [&](std::size_t node) { return std::ranges::binary_search(needed, node); });
      require_nodes_on_both_sides(names_[entry], nodes_of.back().size(), rest.size());
    }
    nodes_of.push_back(std::move(rest));
    return split_graph(whole_, nodes_of);
  }

  std::optional<Pipeline> cut_between_devices() const override {
    const std::vector<std::vector<std::size_t>> nodes_of = stages_by_device(graph_);
    return nodes_of.size() > 1 ? std::optional(split_graph(whole_, nodes_of)) : std::nullopt;
  }

  // Relay's generators take their key as a tensor.
  std::set<std::string> random_outputs() const override { return {}; }

 private:
  // For each state, the calls that read it or write it.
  std::vector<std::vector<std::size_t>> calls_of_states() const {
    const Signature& signature = whole_.signature();
    std::vector<std::vector<std::size_t>> sets;
    for (const auto& [input, output] : state()) {
      const std::size_t read = whole_.input_entries().at(find_input(signature, input));
      const std::size_t written = graph_.heads.at(index_of(signature.outputs, output).value_or(SIZE_MAX));
      std::ranges::copy_if(calls_, std::back_inserter(sets.emplace_back()), [&](std::size_t node) {
        return node == graph_.entries[written].node ||
               std::ranges::count(graph_.nodes[node].inputs, read) > 0;
      });
    }
    return sets;
  }

  // What the entry needs, and all calls of each state that has one among those.
  std::vector<std::size_t> calls_with_whole_states(std::size_t entry) const {
    std::vector<std::size_t> entries{entry};
    for (std::vector<std::vector<std::size_t>> sets = calls_of_states();;) {
      std::vector<std::size_t> needed = calls_needed_for(graph_, entries);
      const auto touched = std::ranges::find_if(sets, [&](const std::vector<std::size_t>& nodes) {
        return std::ranges::find_first_of(nodes, needed) != nodes.end();
      });
      if (touched == sets.end()) return needed;
      for (const std::size_t node : *touched) entries.push_back(graph_.nodes[node].outputs.front());
      sets.erase(touched);
    }
  }

  std::size_t entry_named(const std::string& tensor) const {
    std::vector<std::string> known;
    for (const std::size_t node : calls_) {
      for (const std::size_t entry : graph_.nodes[node].outputs) {
        if (known.emplace_back(names_[entry]) == tensor) return entry;
      }
    }
    refuse_unknown_cut(tensor, known);
  }

  const GraphEngine& engine_;
  const TvmStage& whole_;
  const Graph& graph_;
  std::vector<NamedTensor> sample_;
  std::vector<std::size_t> calls_;  // the graph's node for each node of the cost graph
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<Cutter> GraphEngine::make_cutter(const Model& model, const std::vector<NamedTensor>& sample,
                                                 CutFor /*use*/) const {
  return std::make_unique<TvmCutter>(*this, model.as<TvmStage>(), sample);
}

}  // namespace sluice::tvm
