#pragma once

#include "base/json.h"

namespace sluice {

// One HTML file that needs nothing else. It draws `report`: {models: [...]}, each a profile_json with a
// `name` and a `timeline`. If that is null, it fetches "report" from beside its own address each second.
std::string format_page(const Json& report);

}  // namespace sluice
