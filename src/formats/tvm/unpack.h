#pragma once

#include <filesystem>
#include <map>

namespace sluice::tvm {

// Where each file of an archive lies, by its name in there.
using Members = std::map<std::filesystem::path, std::filesystem::path>;

// Judges by the name or the first bytes. A tar may be compressed with gzip.
bool is_tar_file(const std::filesystem::path& file);

// Writes each file of a tar under `folder`. Refuses links, devices, names that lead
// out of the archive, more than 4096 members, and more than 16 GiB.
Members unpack_tar(const std::filesystem::path& file, const std::filesystem::path& folder);

}  // namespace sluice::tvm
