#pragma once

#include <filesystem>
#include <map>

#include "triton/config.pb.h"

// Reading one model of a Triton repository.
namespace sluice::triton {

struct RepositoryModel {
  std::filesystem::path folder;
  Config config;
  std::map<std::uint64_t, std::filesystem::path> versions;  // that its policy serves, with their ONNX files
  std::vector<std::string> dropped;  // settings that change no answer, and have no counterpart

  bool is_ensemble() const { return config.has_ensemble_scheduling(); }
};

// Throws, saying why, if Sluice could not give the answers that Triton gives.
RepositoryModel read_model(const std::filesystem::path& folder);

}  // namespace sluice::triton
