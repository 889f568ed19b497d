#pragma once

#include <filesystem>
#include <string>

namespace sluice {

// "sha256:" and the file's digest in hexadecimal.
std::string checksum_of(const std::filesystem::path& file);

}  // namespace sluice
