#pragma once

#include <functional>
#include <map>

#include "base/yaml_value.h"
#include "pipeline/pipeline.h"

namespace sluice {

// The newest value of `format` that this build reads, and the one that it writes.
inline constexpr std::size_t kPipelineFormat = 1;

// The name of a sample in a bundle, at its top or in a stage's folder.
inline constexpr std::string_view kSampleFile = "sample.npz";

struct PipelineFile {
  Pipeline pipeline;
  bool is_bundle = false;  // it has checksums, and those of the files that were read matched
};

// What only the formats and the hosts can do.
struct StageReaders {
  std::shared_ptr<Snapshot> snapshot;
  std::function<std::shared_ptr<const Model>(const StageFiles&)> load;

  // A remote stage's signature comes from its `json` and its bound inputs' names, or else from its hosts.
  std::function<Signature(const std::filesystem::path& json, const std::vector<std::string>& inputs)>
      describe;
  std::function<Signature(const std::string& stage, const std::vector<Device>& hosts)> ask;

  // Reads a stage's `model` if it is a pipeline itself.
  std::function<std::optional<Pipeline>(const std::filesystem::path&)> load_pipeline;
};

// Reads a pipeline file and all that it names, but of a remote stage no more than its signature takes.
PipelineFile read_pipeline_file(const YamlValue& root, const StageReaders& readers);

// One stage of a pipeline file, as a pipeline with that stage's own inputs and outputs. No other stage's
// files are read.
PipelineFile read_one_stage(const YamlValue& root, const std::string& stage, const StageReaders& readers);

// The text of a bundle's pipeline file. `files` has one entry for each stage, with relative paths, or none.
std::string format_pipeline_file(const Pipeline& pipeline, const std::vector<StageFiles>& files,
                                 const std::map<std::string, std::string>& checksums);

// One device, or a list of at least one.
std::vector<Device> read_devices(const YamlValue& value);

}  // namespace sluice
