#pragma once

#include <cstdint>
#include <filesystem>

#include "pipeline/pipeline.h"

namespace sluice {

// Whatever a user named on the command line or in a daemon file.
struct Source {
  enum class Kind : std::uint8_t { kModel, kPipelineFile, kBundle, kTvmPipeline };

  Kind kind = Kind::kModel;
  std::filesystem::path path;
  Pipeline pipeline;  // a lone model is one stage with no device
};

// Chooses the engine.
std::shared_ptr<const StageModel> load_stage(const StageFiles& files);

// Of those that are not part of Sluice.
std::string engine_versions();

struct SourceOptions {
  std::string stage;  // if not empty, only this stage of a pipeline is opened, to run on this host
  std::optional<LinkChoice> link;      // in place of the pipeline's own
  std::optional<Precision> precision;  // in place of each stage's own
  RemoteOptions remote;
};

Source open_source(const std::filesystem::path& path, const SourceOptions& options = {});

std::string_view name_of(Source::Kind kind);

}  // namespace sluice
