#pragma once

#include "pipeline/pipeline.h"

namespace sluice {

// Reads a .npz file, a TVM params file or a TVM module.
std::vector<NamedTensor> read_weights(const std::filesystem::path& path);

// Writes .npz if the file is named so, and otherwise TVM params. The file appears whole or not at all.
void write_weights(const std::filesystem::path& file, const std::vector<NamedTensor>& weights);

enum class Replace : std::uint8_t {
  kSome,  // an unknown name is an error
  kAll,   // as from a params file: an unknown name is ignored, and a missing weight is an error
};

// The same pipeline with new weights in one stage, which is named by a param group or else by its name.
Pipeline with_weights(Pipeline pipeline, std::string_view stage, std::vector<NamedTensor> weights,
                      Replace which);

}  // namespace sluice
