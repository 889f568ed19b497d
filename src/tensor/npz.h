#pragma once

#include <filesystem>
#include <vector>

#include "tensor/tensor.h"

// NumPy's .npz format: a zip archive of .npy files.
namespace sluice {

// Refuses an archive that unpacks to more than 16 GiB.
std::vector<NamedTensor> read_npz(const std::filesystem::path& file);

// The file appears whole or not at all.
void write_npz(const std::filesystem::path& file, const std::vector<NamedTensor>& tensors);

}  // namespace sluice
