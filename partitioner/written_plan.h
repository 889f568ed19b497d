#pragma once

#include "partitioner/plan.h"
#include "source/source.h"

namespace sluice {

// Cuts and places the source as a file from `sluice plan --json` says, and checks the stages on this host.
// The options' devices, one for each stage, replace the file's.
Plan follow_plan(const Source& source, const std::filesystem::path& file, const PartitionOptions& options);

}  // namespace sluice
