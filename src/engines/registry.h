#pragma once

#include "engines/engine.h"

// The list of engines, and the questions that the rest of Sluice asks of whichever runs a model.
namespace sluice {

// The engines, in the order in which their formats are offered a file.
const std::vector<const Engine*>& engines();

// Puts the engine first. It must live for good, and no other thread may be using the registry.
void register_engine(const Engine& engine);

// All that take the model. The first is its own, which reads, measures and cuts it.
std::vector<const Engine*> engines_for(const Model& model);
const Engine& engine_for(const Model& model);

// Throws, listing the others, unless it takes the model.
const Engine& engine_named(const std::string& name, const Model& model);

// The one that runs it here: the one that it names, if that is installed.
const Engine& engine_for(const Stage& stage);

// Reads a stage's files, and has its engine complete and verify it.
ModelPtr load_model(const StageFiles& files, Snapshot& snapshot);

// Reads files that Sluice has just saved, without verifying their model again.
ModelPtr load_saved_model(const StageFiles& files);

Signature read_signature(std::string_view json, const std::vector<std::string>& inputs);

// By the first engine that can tell. It takes about a second.
Speed time_cores(const Device& cpus);

// Has every engine compile its own stages.
Pipeline compile(Pipeline pipeline);

// Like the Engine methods of these names, but they also take a model whose files are only on its host.
std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind);
Tensor example_input(const Model& model, std::size_t input);

// Throws, naming the cause, if it is one of OpenVINO's devices and is not here.
void require_openvino_device(const Device& device);

// A remote device is taken to run any model.
bool runs_on(const Model& model, const Device& device);
void require_runs_on(const Model& model, const Device& device);
bool needs_gpu(const Model& model);

}  // namespace sluice
