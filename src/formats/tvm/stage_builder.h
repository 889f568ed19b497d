#pragma once

#include <set>

#include "formats/tvm/stage.h"

namespace sluice::tvm {

// Makes a new stage from some of the nodes of an old one, which must outlive the builder. The two share
// their library, and the new one holds the weights that it reads.
class StageBuilder {
 public:
  explicit StageBuilder(const TvmStage& old) : old_(old) {}

  // Returns the new entry. The name gains underscores until no input or weight has it.
  std::size_t add_input(std::string name, const Entry& like);

  // From now on, nodes that read the old entry read this new one.
  void replace(std::size_t old_entry, std::size_t entry) { entry_of_[old_entry] = entry; }

  bool has(std::size_t old_entry) const { return entry_of_.contains(old_entry); }

  // The new entry for one that was replaced or computed, or that is a weight.
  std::size_t entry_of(std::size_t old_entry);

  void add_call(const Node& old_node);

  // Returns the output's index.
  std::size_t add_output(std::size_t entry);

  const Graph& graph() const { return graph_; }
  const std::string& name_of(std::size_t input) const {
    return graph_.nodes[graph_.entries[input].node].name;
  }

  // If `device_type` is given, all of the new stage's entries are on that type of device.
  std::shared_ptr<const TvmStage> build(std::optional<std::size_t> device_type = {}) const;

 private:
  const TvmStage& old_;
  Graph graph_;
  Weights weights_;
  std::set<std::string> input_names_;
  std::map<std::size_t, std::size_t> entry_of_;
};

}  // namespace sluice::tvm
