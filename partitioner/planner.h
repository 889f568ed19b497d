#pragma once

#include "partitioner/device_pools.h"
#include "partitioner/placement_target.h"

namespace sluice {

enum class Effort : std::uint8_t {
  kQuick,  // trusts the nodes' times
  kTimed,  // times the candidates, and moves their cuts until their stages are even
};

// Named devices stay whole if there is one for each stage, if one is a host or OpenVINO's, or, without a
// number of stages, if several are CPUs. A nearly full GPU is used only if named or as a last resort. Throws
// if none is left.
DevicePools pools_for(const PlacementTarget& target, const PartitionOptions& options);

// Measures the target and finds its fastest arrangement within the options. Only one arrangement is loaded at
// a time, so planning needs no more memory than running.
Plan choose_plan(PlacementTarget& target, const PartitionOptions& options, Effort effort);

}  // namespace sluice
