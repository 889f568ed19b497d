#pragma once

#include "base/location.h"
#include "pipeline/pipeline.h"

namespace sluice {

// A pipeline as a person writes it: by names, in any order, and not yet checked.
struct PipelineDraft {
  struct Binding {
    std::string name;    // of the stage's input or the pipeline's output
    std::string source;  // "STAGE.OUTPUT" or "input.NAME"
    Location where;
  };

  struct Stage {
    std::string name;
    std::shared_ptr<const Model> model;
    std::vector<Device> devices;
    std::vector<Binding> bindings;
    Location where;
    std::vector<std::string> param_groups;
    Compute compute;
    std::vector<Binding> state;  // each source is one of the stage's own outputs
  };

  std::optional<std::vector<std::string>> inputs;  // their order; without it, that of first use
  std::vector<Stage> stages;
  std::vector<Binding> outputs;
  Location where;
};

// Stage names become folder names and the first half of a binding.
void check_stage_name(const std::string& name, const Location& where);

// Checks names, bindings, types and shapes, sorts the stages, and derives the signature.
Pipeline resolve(const PipelineDraft& draft);

// One stage that has the model's own inputs and outputs.
Pipeline single_stage(std::shared_ptr<const Model> model, const Location& where);

}  // namespace sluice
