#pragma once

#include <filesystem>

#include "gpu/driver.h"

// Loads the modules, each when it is first wanted and for good. Any thread may call these.
namespace sluice::gpu {

enum class Api : std::uint8_t { kCuda, kOpenCl };

std::string name_of(Api api);  // "cuda" or "opencl"

// A library that comes with Sluice: beside a program that was just built, or in the library folder of an
// installed program or library.
std::optional<std::filesystem::path> find_beside_sluice(const std::string& file);

// Throws, naming what is missing: the module, a library, the driver or the devices.
Driver& driver_of(Api api);

// The first failure, of a driver that is loaded, that only a new process can get over.
std::optional<std::string> fatal_fault();

}  // namespace sluice::gpu
