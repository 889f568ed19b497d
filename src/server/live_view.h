#pragma once

#include "server/model_set.h"

// What the loaded models' stages have done lately.
namespace sluice {

// The page holds no data, so anyone may have it. It asks for the report.
std::string live_page();
std::string live_report(const std::vector<ModelSet::Entry>& entries);
std::string live_trace(const std::vector<ModelSet::Entry>& entries);

}  // namespace sluice
