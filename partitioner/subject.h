#pragma once

#include "partitioner/baseline.h"
#include "partitioner/search/placement.h"

namespace sluice {

// What a planner places: the nodes of a model that it may cut, or those stages of a pipeline that lack
// devices.
class Subject {
 public:
  struct Built {
    Pipeline pipeline;
    std::vector<std::optional<std::size_t>> seat_of_stage;  // absent for a stage that had its devices
  };

  // Both must outlive this. The cutter is null if nothing is cut.
  Subject(const Baseline& baseline, const Cutter* cutter) : baseline_(baseline), cutter_(cutter) {}
  virtual ~Subject() = default;

  const Baseline& baseline() const { return baseline_; }
  const Cutter* cutter() const { return cutter_; }

  // What it places is the stages of this that have no devices, or their nodes.
  virtual const Pipeline& given() const = 0;
  bool has_work_for_cpus() const;

  // Whether each node is a stage already.
  virtual bool has_fixed_stages() const = 0;

  // Call this once, before the others.
  virtual Measurement measure(const Device& device) = 0;
  virtual std::vector<double> time_nodes(const std::vector<NamedTensor>& inputs,
                                         const Device& device) const = 0;

  // The stages that have seats get no devices yet.
  virtual Built build(const Placement& placement) const = 0;

 private:
  const Baseline& baseline_;
  const Cutter* cutter_;
};

std::unique_ptr<Subject> subject_of_model(const Baseline& baseline, Cutter& cutter, std::size_t least_nodes);
std::unique_ptr<Subject> subject_of_stages(Pipeline pipeline, const Baseline& baseline, const Cutter* cutter);

}  // namespace sluice
