#pragma once

#include "platform/device.h"
#include "triton/repository.h"

namespace sluice::triton {

// A device of this machine for each of the model's instances. Empty if Sluice is to choose: a model that asks
// for GPUs gets a note if this machine lacks them.
std::vector<Device> devices_for_instances(RepositoryModel& model);

}  // namespace sluice::triton
