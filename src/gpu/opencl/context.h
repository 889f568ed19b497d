#pragma once

#include <CL/cl.h>

#include "gpu/driver.h"

namespace sluice::gpu::opencl {

std::shared_ptr<Context> open_context(cl_device_id device, std::uint64_t memory_bytes);

}  // namespace sluice::gpu::opencl
