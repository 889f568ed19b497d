#pragma once

#include "engines/engine.h"

// The list of engines, and the questions that the rest of Sluice asks of whichever runs a model.
namespace sluice {

// The engines, in the order in which their formats are offered a file.
const std::vector<const Engine*>& engines();

// Puts the engine first. It must live for good, and no other thread may be using the registry.
void register_engine(const Engine& engine);

const Engine& engine_for(const Model& model);

// Reads a stage's files, and has its engine complete and verify it.
ModelPtr load_model(const StageFiles& files, Snapshot& snapshot);

// Reads files that Sluice has just saved, without verifying their model again.
ModelPtr load_saved_model(const StageFiles& files);

Signature read_signature(std::string_view json, const std::vector<std::string>& inputs);

// Has every engine compile its own stages.
Pipeline compile(Pipeline pipeline);

// Like the Engine methods of these names, but they also take a model whose files are only on its host.
std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind);
Tensor example_input(const Model& model, std::size_t input);

// A remote device is taken to run any model.
bool runs_on(const Model& model, const Device& device);
void require_runs_on(const Model& model, const Device& device);
bool needs_gpu(const Model& model);

}  // namespace sluice
