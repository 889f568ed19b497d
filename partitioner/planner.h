#pragma once

#include "partitioner/device_pools.h"
#include "partitioner/subject.h"

namespace sluice {

enum class Effort : std::uint8_t {
  kQuick,  // trusts the nodes' times
  kTimed,  // times the finalists, and moves their cuts until their stages are even
};

// Named devices stay whole if there is one for each stage, if one is a host, or, without a number of stages,
// if several are CPUs.
DevicePools pools_for(const Subject& subject, const PartitionOptions& options);

// Measures the subject and gives it the fastest arrangement within the options. Only one arrangement is
// loaded at a time, so planning needs no more memory than running.
Plan choose_plan(Subject& subject, const PartitionOptions& options, Effort effort);

}  // namespace sluice
