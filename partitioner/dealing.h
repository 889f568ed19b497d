#pragma once

#include "core/device.h"
#include "pipeline/pipeline.h"

// Placing stages without measuring them.
namespace sluice {

// One device for each core of these. No devices means every usable core.
std::vector<Device> single_cores(const std::vector<Device>& devices);

// Deals devices out to stages, in order. Named devices stay whole if there is one for each stage; otherwise
// their cores are dealt singly. A stage with several has a replica on each, and with more stages than cores,
// neighbours share one.
std::vector<std::vector<Device>> deal_devices(const std::vector<Device>& devices, std::size_t stage_count);

// With every stage on `devices`, whatever it had.
Pipeline dealt(Pipeline pipeline, const std::vector<Device>& devices);

// Those of these cores that no stage has, or all of them if none is left.
std::vector<Device> cores_for_the_rest(const Pipeline& pipeline, const std::vector<Device>& devices);

// Deals those to the stages that have no device.
void deal_to_the_rest(Pipeline& pipeline, const std::vector<Device>& devices);

}  // namespace sluice
