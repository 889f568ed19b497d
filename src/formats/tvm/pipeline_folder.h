#pragma once

#include <optional>

#include "pipeline/pipeline_file.h"

// The folder that TVM's pipeline executor exports and loads: `config`, `load_config`, `pipeline_config`, and
// `libN.so`, `jsonN` and `paramsN` for each stage.
namespace sluice {

// The `config` file, if `path` is that file or such a folder.
std::optional<std::filesystem::path> find_tvm_pipeline(const std::filesystem::path& path);

Pipeline read_tvm_pipeline(const std::filesystem::path& config, const StageReaders& readers);

// Throws unless every stage is TVM's, and `folder` is new, empty, or such a folder and nothing else.
void require_tvm_destination(const Pipeline& pipeline, const std::filesystem::path& folder);

// The folder appears whole or not at all.
void write_tvm_pipeline(const Pipeline& pipeline, const std::filesystem::path& folder);

}  // namespace sluice
