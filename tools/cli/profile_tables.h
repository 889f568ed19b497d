#pragma once

#include "core/json.h"

namespace sluice::cli {

// Prints the document of `profile --json` for people.
void print_profile(const Json& profile);

}  // namespace sluice::cli
