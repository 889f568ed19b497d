#pragma once

#include "server/model_set.h"

// What the loaded models' stages have done lately.
namespace sluice {

std::string live_report(const std::vector<ModelSet::Entry>& entries);
std::string live_trace(const std::vector<ModelSet::Entry>& entries);

}  // namespace sluice
