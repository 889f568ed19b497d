#pragma once

#include "formats/python/stage.h"
#include "platform/device.h"
#include "scheduler/executor.h"

namespace sluice::python {

// One process for each device. They start side by side, and this waits until all are ready. `inputs` says
// which of the signature's inputs each argument of a run is.
std::vector<std::unique_ptr<Executor>> make_executors(const PythonStage& stage,
                                                      const std::vector<std::size_t>& inputs,
                                                      const std::vector<Device>& devices);

}  // namespace sluice::python
