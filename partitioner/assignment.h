#pragma once

#include "pipeline/pipeline.h"
#include "platform/device.h"

// Placing stages without measuring them.
namespace sluice {

// One device for each CPU core in `devices`; GPUs are skipped. An empty list means every usable core.
std::vector<Device> single_cores(const std::vector<Device>& devices);

// The first CPU core in `devices`, or the first usable core if they include none.
Device first_core(const std::vector<Device>& devices);

std::vector<Device> gpus_among(const std::vector<Device>& devices);
std::vector<Device> hosts_among(const std::vector<Device>& devices);

// This machine's GPUs that can run the model. Those that a CPU emulates count only if the model needs a GPU
// and there is no other. Throws if it needs one and there is none.
std::vector<Device> gpus_for(const Model& model);

// The GPUs among `devices`. If `devices` is empty, the unassigned GPUs that an unplaced stage can use.
std::vector<Device> gpus_for(const Pipeline& pipeline, const std::vector<Device>& devices);

bool needs_a_gpu(const Pipeline& pipeline);

// Divides devices among stages, in order: whole if there is one for each stage, and otherwise core by core. A
// stage with several has a replica on each; with more stages than devices, neighbours share one.
std::vector<std::vector<Device>> share_devices(const std::vector<Device>& devices, std::size_t stage_count);

// Moves every stage to `devices`: in order if there is one for each stage, and otherwise by kind.
Pipeline assign_devices(Pipeline pipeline, const std::vector<Device>& devices);

// Stages get only devices that they can run on, and leave the GPUs to any stages that need them. Without
// devices, a stage gets this machine's GPUs if it needs one, and otherwise its cores.
Pipeline assign_by_kind(Pipeline pipeline, const std::vector<Device>& devices);

// The cores in `devices` that no stage uses, or all of them if none is free.
std::vector<Device> free_cores(const Pipeline& pipeline, const std::vector<Device>& devices);

// Gives this machine's GPUs to the stages that need one and have no device.
void assign_gpus_to_unplaced(Pipeline& pipeline);

// Places the stages that have no device: on a GPU if they need one, else on the free cores in `devices`.
void assign_unplaced(Pipeline& pipeline, const std::vector<Device>& devices);

// Removes the stages' CPUs so that they can be assigned anew. GPUs stay: none is given up silently.
Pipeline without_cores(Pipeline pipeline);

}  // namespace sluice
