#pragma once

#include <string>

#include "server/model_set.h"

// The protocol's descriptions of the server and its models, as JSON.
namespace sluice {

std::string server_metadata();
std::string model_metadata(const ServedModel& model);
std::string model_config(const ServedModel& model);

}  // namespace sluice
