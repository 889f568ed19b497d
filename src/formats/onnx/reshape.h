#pragma once

#include <filesystem>
#include <vector>

#include "tensor/data_type.h"

namespace sluice {

// Writes a model whose output `y` is its input `x` in another shape. Dynamic dimensions are -1, and those of
// the two shapes correspond in order.
void write_reshape_model(const std::filesystem::path& file, DataType type,
                         const std::vector<std::int64_t>& from, const std::vector<std::int64_t>& to);

}  // namespace sluice
