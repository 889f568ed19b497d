#pragma once

#include <filesystem>
#include <optional>

namespace sluice {

// A file that comes with Sluice: beside a program that was just built, or in the library folder of an
// installed program or library.
std::optional<std::filesystem::path> find_beside_sluice(const std::string& file);

}  // namespace sluice
