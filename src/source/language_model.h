#pragma once

#include "base/snapshot.h"
#include "pipeline/pipeline.h"

namespace sluice {

// Whether it is a folder with a model.onnx and its configuration.
bool is_language_model(const std::filesystem::path& path);

// A pipeline of one stage, whose states are the decoder's cache.
Pipeline read_language_model(const std::filesystem::path& folder,
                             const std::vector<std::filesystem::path>& operators, Snapshot& snapshot);

}  // namespace sluice
