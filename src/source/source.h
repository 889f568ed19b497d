#pragma once

#include <cstdint>
#include <filesystem>

#include "base/snapshot.h"
#include "pipeline/pipeline.h"
#include "pipeline/state.h"

namespace sluice {

// Whatever a user named on the command line or in a daemon file.
struct Source {
  enum class Kind : std::uint8_t { kModel, kPipelineFile, kBundle, kTvmPipeline };

  Kind kind = Kind::kModel;
  std::filesystem::path path;
  Pipeline pipeline;  // a lone model is one stage with no device
  std::shared_ptr<Snapshot> snapshot = std::make_shared<Snapshot>();
};

struct SourceOptions {
  std::string stage;  // if not empty, only this stage of a pipeline is opened, to run on this host
  std::optional<LinkChoice> link;  // in place of the pipeline's own
  Compute compute;  // in place of each stage's own, but an engine only for the stages that it takes
  std::vector<std::filesystem::path> operators;  // for a single model
  std::map<std::string, Shape> shapes;           // likewise, if it is an AOT archive
  StateNames state;                              // likewise
  std::string text;  // if not empty, a pipeline file that stands in for the one at the path
  RemoteOptions remote;
  bool rows_independent = false;  // the user's word that the whole may be batched
  bool plain_outputs = false;     // as in Model::with_plain_outputs
};

// Reads one version of the files: if any changes meanwhile, it starts again.
Source open_source(const std::filesystem::path& path, const SourceOptions& options = {},
                   Snapshot::Mode mode = Snapshot::Mode::kInPlace);

// As in SourceOptions. Throws if a stage names an engine that cannot run it.
void set_compute(Source& source, const Compute& compute);

std::string_view name_of(Source::Kind kind);

}  // namespace sluice
