#pragma once

#include "core/device.h"
#include "pipeline/pipeline.h"

// Placing stages without measuring them.
namespace sluice {

// One device for each core of these, and none for a GPU. No devices means every usable core.
std::vector<Device> single_cores(const std::vector<Device>& devices);

// The first of those, or of all usable cores if these have none.
Device first_core(const std::vector<Device>& devices);

std::vector<Device> gpus_among(const std::vector<Device>& devices);
std::vector<Device> hosts_among(const std::vector<Device>& devices);

// This machine's GPUs that a stage could use. Those that are CPUs in truth count only if there is no other.
// Throws if it needs one and there is none.
std::vector<Device> gpus_for(const StageModel& model);

// The GPUs among `devices`. Without devices: those for the stages that have none, and that no stage has.
std::vector<Device> gpus_for(const Pipeline& pipeline, const std::vector<Device>& devices);

// Such a stage can be checked on the CPU, where the GPU's rounding plays no part.
bool has_gpu_stage_that_cpus_can_run(const Pipeline& pipeline);

// Deals devices out to stages, in order. Named devices stay whole if there is one for each stage; otherwise
// their cores are dealt singly. A stage with several has a replica on each, and with more stages than
// devices, neighbours share one.
std::vector<std::vector<Device>> deal_devices(const std::vector<Device>& devices, std::size_t stage_count);

// With every stage on `devices`, whatever it had: in order if there is one for each, and otherwise by kind.
Pipeline dealt(Pipeline pipeline, const std::vector<Device>& devices);

// Stages get only devices that they can run on, and leave the GPUs to any stages that need them. Without
// devices, a stage gets this machine's GPUs if it needs one, and otherwise its cores.
Pipeline dealt_by_kind(Pipeline pipeline, const std::vector<Device>& devices);

// Those of these cores that no stage has, or all of them if none is left.
std::vector<Device> cores_for_the_rest(const Pipeline& pipeline, const std::vector<Device>& devices);

// Gives this machine's GPUs to the stages that need one and have no device.
void deal_gpus_to_the_rest(Pipeline& pipeline);

// That, and those cores to the other stages that have no device.
void deal_to_the_rest(Pipeline& pipeline, const std::vector<Device>& devices);

// So that they can be dealt anew. A GPU is never given up quietly.
Pipeline without_cores(Pipeline pipeline);

}  // namespace sluice
