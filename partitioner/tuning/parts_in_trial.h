#pragma once

#include "engines/engine.h"
#include "partitioner/search/mix.h"
#include "scheduler/batcher.h"

namespace sluice {

// A placed pipeline, divided into parts that are each loaded in every way that they might be computed. So any
// mix can run at once, and be timed or compared, on one replica's device.
class PartsInTrial {
 public:
  struct Scope {
    std::size_t parts_in_stage = 1;  // above 1, stages may be cut
    bool other_engines = false;
    bool lower_precisions = false;
  };

  // Loads the parts and times them on these inputs, unless there is nothing to choose.
  PartsInTrial(Pipeline planned, Scope scope, const std::vector<Tensor>& inputs);

  bool has_choices() const;
  const MixProblem& problem() const { return problem_; }

  Mix as_planned() const { return Mix(parts_.size()); }
  // Has each part that it can computed exactly, by another engine than the planned one.
  Mix in_other_engines() const;

  std::vector<Tensor> run(const Mix& mix, const std::vector<Tensor>& inputs) const;
  Pipeline build(const Mix& mix) const;

 private:
  struct Way {
    Compute compute;
    std::unique_ptr<Batcher> running;
    double seconds = 0;
  };

  struct Part {
    std::size_t stage = 0;  // of the planned pipeline
    std::vector<const Engine*> engines;
    std::vector<Way> ways;  // the first is as planned
  };

  void divide(std::size_t stage);
  void load(std::size_t part, const Compute& compute);
  void add_exact_ways(std::size_t part);
  void add_lower_ways(std::size_t part);
  void time(const std::vector<Tensor>& inputs);
  void state_problem();

  const Pipeline planned_;
  const Scope scope_;
  std::vector<std::unique_ptr<ModelParts>> divisions_;  // by planned stage; null for one that stays whole
  Pipeline divided_;                                    // a stage for each part
  std::vector<Part> parts_;
  MixProblem problem_;
};

}  // namespace sluice
