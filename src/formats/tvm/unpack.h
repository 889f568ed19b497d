#pragma once

#include <filesystem>
#include <vector>

namespace sluice::tvm {

// Judges by the name or the first bytes. A tar may be compressed with gzip.
bool is_tar_file(const std::filesystem::path& file);

// Writes each file of a tar under `folder`, and returns their paths. Refuses links, devices, names that lead
// out of the archive, more than 4096 members, and more than 16 GiB.
std::vector<std::filesystem::path> unpack_tar(const std::filesystem::path& file,
                                              const std::filesystem::path& folder);

}  // namespace sluice::tvm
