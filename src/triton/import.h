#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sluice::triton {

// What became of one folder of a repository.
struct ImportedModel {
  std::string name;
  std::vector<std::uint64_t> versions;  // empty if it is left out
  std::string refusal;                  // why it is left out
  std::vector<std::string> dropped;
};

// Writes sluice.yaml and the pipeline files that it needs. They name the repository's models and labels,
// which stay where they are. Nothing is written if every model is left out.
std::vector<ImportedModel> import_repository(const std::filesystem::path& repository,
                                             const std::filesystem::path& folder);

}  // namespace sluice::triton
