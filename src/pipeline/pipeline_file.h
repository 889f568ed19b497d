#pragma once

#include <functional>
#include <map>

#include "pipeline/pipeline.h"

namespace sluice {

// The newest value of `format` that this build reads, and the one that it writes.
inline constexpr std::size_t kPipelineFormat = 1;

using StageLoader = std::function<std::shared_ptr<const StageModel>(const StageFiles&)>;

struct PipelineFile {
  Pipeline pipeline;
  bool is_bundle = false;  // it has checksums, and they matched
};

// Reads a pipeline file and, through `load_stage`, all that it names.
PipelineFile read_pipeline_file(const std::filesystem::path& file, const StageLoader& load_stage);

// The text of a bundle's pipeline file. `files` has one entry for each stage, with relative paths.
std::string format_pipeline_file(const Pipeline& pipeline, const std::vector<StageFiles>& files,
                                 const std::map<std::string, std::string>& checksums);

}  // namespace sluice
