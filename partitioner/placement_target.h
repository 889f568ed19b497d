#pragma once

#include "partitioner/baseline.h"
#include "partitioner/search/placement.h"

namespace sluice {

// What a planner places: the nodes of a model that it may cut, or those stages of a pipeline that lack
// devices.
class PlacementTarget {
 public:
  struct Built {
    Pipeline pipeline;
    std::vector<std::optional<std::size_t>> group_of_stage;  // absent for a stage that had its devices
  };

  // The baseline and the cutter must outlive the target. The cutter is null if nothing is cut.
  PlacementTarget(const Baseline& baseline, const Cutter* cutter) : baseline_(baseline), cutter_(cutter) {}
  virtual ~PlacementTarget() = default;

  const Baseline& baseline() const { return baseline_; }
  const Cutter* cutter() const { return cutter_; }

  // The pipeline whose unplaced stages, or their nodes, are to be placed.
  virtual const Pipeline& given() const = 0;
  bool has_work_for_cpus() const;

  // Whether each node is a stage already.
  virtual bool has_fixed_stages() const = 0;

  // Builds the cost graph and times its nodes. Call it once, before time_nodes() and build().
  virtual Measurement measure(const Device& device) = 0;
  virtual std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                         const Device& device) const = 0;

  // Makes the placement's stages. The caller gives devices to those that have a replica group.
  virtual Built build(const Placement& placement) const = 0;

 private:
  const Baseline& baseline_;
  const Cutter* cutter_;
};

std::unique_ptr<PlacementTarget> target_of_model(const Baseline& baseline, Cutter& cutter,
                                                 std::size_t least_nodes);
std::unique_ptr<PlacementTarget> target_of_stages(Pipeline pipeline, const Baseline& baseline,
                                                  const Cutter* cutter);

}  // namespace sluice
