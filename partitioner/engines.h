#pragma once

#include "engines/model_parts.h"
#include "source/source.h"

// Giving stages the engines and precisions that they ask for, without measuring.
namespace sluice {

// Whether the stage, on these devices, asks for another engine than its format's own: by name, by a device,
// or by a precision that only that one has. No devices means cores.
bool asks_for_another_engine(const Stage& stage, const std::vector<Device>& devices);

// Whether the stage may become several.
bool can_divide(const Pipeline& pipeline, std::size_t stage);

// Puts the stage's parts in its place, each computed as given. Neighbours that are alike stay one stage.
Pipeline with_parts(Pipeline pipeline, std::size_t stage, const ModelParts& parts,
                    const std::vector<Compute>& computes);

// Cuts each stage that asks for another engine around the nodes that it must not compute. Those stay on the
// stage's cores, or get `spare` ones if it has none.
Pipeline cut_for_engines(Pipeline pipeline, const Source& source, const std::vector<Device>& spare);

// Names a lone model's stages stage0, stage1 and so on again.
void number_stages(Pipeline& pipeline, const Source& source);

// How the stage runs on a device here, which may be less than it asks for.
Compute compute_here(const Stage& stage, const Device& device);

// A sentence for each thing that a stage asks for, and that this machine lacks.
std::vector<std::string> describe_changes(const Pipeline& pipeline);

// Whether a stage that cores could run as written may round differently as it is placed and computed.
bool rounds_differently(const Pipeline& pipeline);

// The same stages with nothing asked for. Those on a GPU keep their precision.
Pipeline as_written(Pipeline pipeline);

}  // namespace sluice
