#pragma once

#include <string>

#include "server/model_set.h"
#include "server/shared_memory.h"

// The protocol's descriptions of the server and its models, as JSON.
namespace sluice {

std::string server_metadata();
std::string model_metadata(const Deployment& model, const std::vector<ModelSet::Entry>& versions);
std::string model_config(const Deployment& model);
std::string model_statistics(const std::vector<ModelSet::Entry>& entries);
std::string repository_index(const std::vector<ModelSet::Entry>& entries, bool only_ready);
std::string region_status(const std::vector<SharedMemory::Region>& regions);

}  // namespace sluice
