#pragma once

#include <filesystem>
#include <string>

namespace sluice {

// "sha256:" and the file's digest in hexadecimal.
std::string checksum_of(const std::filesystem::path& file);
std::string checksum_of_text(std::string_view text);

// 32 hexadecimal digits that nobody can guess.
std::string random_id();

}  // namespace sluice
