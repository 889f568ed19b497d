#pragma once

#include <filesystem>

#include "gpu/driver.h"

// Loads the modules, each when it is first wanted and for good. Any thread may call these.
namespace sluice::gpu {

enum class Api : std::uint8_t { kCuda, kOpenCl };

std::string name_of(Api api);  // "cuda" or "opencl"

// Throws, naming what is missing: the module, a library, the driver or the devices.
Driver& driver_of(Api api);

// The first failure, of a driver that is loaded, that only a new process can get over.
std::optional<std::string> fatal_fault();

}  // namespace sluice::gpu
