#include "formats/tvm/split.h"

#include <deque>

#include "formats/tvm/stage_builder.h"

namespace sluice::tvm {
namespace {

class Splitter {
 public:
  explicit Splitter(const TvmStage& whole)
      : whole_(whole), names_(name_entries(whole.graph())), pipeline_{.signature = whole.signature()} {
    for (std::size_t i = 0; i < whole.input_entries().size(); ++i)
      ports_[whole.input_entries()[i]] = {.index = i};
  }

  void add_stage(const std::vector<std::size_t>& nodes) {
    const std::size_t stage = builders_.size();
    const std::string name = fmt::format("stage{}", stage);
    builders_.emplace_back(whole_);
    pipeline_.stages.push_back({.name = name, .where = {.file = name}});
    for (const std::size_t node : nodes) stage_of_[node] = stage;

    if (stage == 0) {  // a pipeline has only the inputs that some stage reads
      for (const std::size_t entry : unread_inputs()) receive(entry);
    }
    for (const std::size_t node : nodes) {
      for (const std::size_t entry : graph().nodes[node].inputs) {
        const auto producer = stage_of_.find(graph().entries[entry].node);
        if (producer == stage_of_.end() ? ports_.contains(entry) : producer->second != stage) receive(entry);
      }
    }
    for (const std::size_t node : nodes) builders_.back().add_call(graph().nodes[node]);
  }

  Pipeline finish() && {
    for (const std::size_t head : graph().heads) pipeline_.outputs.push_back(port_of(head));
    for (std::size_t i = 0; i < builders_.size(); ++i) pipeline_.stages[i].model = builders_[i].build();
    return std::move(pipeline_);
  }

 private:
  const Graph& graph() const { return whole_.graph(); }

  // The inputs that no node reads on the way to the outputs.
  std::vector<std::size_t> unread_inputs() const {
    std::vector<bool> read(graph().entries.size());
    for (const std::size_t node : calls_needed_for(graph(), graph().heads)) {
      for (const std::size_t entry : graph().nodes[node].inputs) read[entry] = true;
    }
    std::vector<std::size_t> unread = whole_.input_entries();
    std::erase_if(unread, [&](std::size_t entry) { return read[entry]; });
    return unread;
  }

  // Makes the entry an input of the latest stage, once however often that stage reads it.
  void receive(std::size_t entry) {
    StageBuilder& builder = builders_.back();
    if (builder.has(entry)) return;
    builder.replace(entry, builder.add_input(names_[entry], graph().entries[entry]));
    std::vector<Binding>& bindings = pipeline_.stages.back().bindings;
    bindings.push_back({bindings.size(), port_of(entry)});
  }

  // Makes the entry an output of its stage, unless it has a port. The latest stage gives out a weight.
  Port port_of(std::size_t entry) {
    if (!ports_.contains(entry)) {
      const auto producer = stage_of_.find(graph().entries[entry].node);
      const std::size_t stage = producer != stage_of_.end() ? producer->second : builders_.size() - 1;
      ports_[entry] = {stage, builders_[stage].add_output(builders_[stage].entry_of(entry))};
    }
    return ports_[entry];
  }

  const TvmStage& whole_;
  std::vector<std::string> names_;
  Pipeline pipeline_;
  std::deque<StageBuilder> builders_;
  std::map<std::size_t, std::size_t> stage_of_;  // by call
  std::map<std::size_t, Port> ports_;            // by entry
};

}  // namespace

std::vector<std::string> name_entries(const Graph& graph) {
  std::vector<std::string> names(graph.entries.size());
  std::set<std::string> taken;
  for (const bool arguments : {true, false}) {  // so that arguments keep their names
    for (std::size_t entry = 0; entry < names.size(); ++entry) {
      const Node& node = graph.nodes[graph.entries[entry].node];
      if (node.is_argument() != arguments) continue;
      std::string& name = names[entry];
      name = entry == node.outputs[0] ? node.name : fmt::format("{}:{}", node.name, entry - node.outputs[0]);
      while (name.empty() || !taken.insert(name).second)
        name += fmt::format(".{}", graph.entries[entry].node);
    }
  }
  return names;
}

Pipeline split_graph(const TvmStage& whole, const std::vector<std::vector<std::size_t>>& nodes_of) {
  Splitter splitter(whole);
  for (const std::vector<std::size_t>& nodes : nodes_of) splitter.add_stage(nodes);
  return std::move(splitter).finish();
}

}  // namespace sluice::tvm
