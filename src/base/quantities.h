#pragma once

#include <string_view>

#include "base/clock.h"

// Sizes and times as people write them.
namespace sluice {

std::size_t parse_size(std::string_view text);          // "64MiB"; above 0
double parse_bandwidth(std::string_view text);          // "1Gbit/s" or "100MB/s", in bytes a second; above 0
Clock::duration parse_duration(std::string_view text);  // "2ms" or "1.5 s"; up to a year
Clock::duration parse_time_limit(std::string_view text);  // as parse_duration, but above 0

}  // namespace sluice
