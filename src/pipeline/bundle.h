#pragma once

#include <filesystem>

#include "pipeline/pipeline.h"

namespace sluice {

inline constexpr std::string_view kBundleManifest = "pipeline.yaml";

// The checksum that the stage's files have together in a bundle, whether or not it is from one. Empty if this
// host knows neither that nor the files.
std::string checksum_of(const Stage& stage);

// Throws unless `folder` is new, empty, or holds a bundle and nothing else.
void require_bundle_destination(const std::filesystem::path& folder);

// Writes the bundle whole or not at all.
void write_bundle(const Pipeline& pipeline, const std::filesystem::path& folder);

// Writes a bundle's files into a folder that is being staged.
void write_bundle_contents(Pipeline pipeline, const std::filesystem::path& folder);

}  // namespace sluice
