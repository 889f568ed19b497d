#pragma once

#include "profiler/report/profile.h"

namespace sluice {

// What limits the rate, and what to do about it, in a sentence or two.
std::string advise(const Profile& profile);

}  // namespace sluice
