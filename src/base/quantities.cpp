#include "base/quantities.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

using Units = std::map<std::string, double>;

Units with_multiples_of_bytes(Units units) {
  units.insert({{"kb", 1e3}, {"mb", 1e6}, {"gb", 1e9}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}});
  return units;
}

// The number times its unit's factor.
std::optional<double> parse_quantity(std::string_view text, const Units& units) {
  text = trim(text);
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = parse_number<double>(text.substr(0, digits));
  const auto unit = units.find(lower_case(trim(text.substr(digits))));
  return number && unit != units.end() ? std::optional(*number * unit->second) : std::nullopt;
}

}  // namespace

std::size_t parse_size(std::string_view text) {
  const double bytes = parse_quantity(text, with_multiples_of_bytes({{"", 1}, {"b", 1}})).value_or(0);
  if (bytes < 1 || bytes > 0x1p60) fail("{} is not a size; write it like 64MiB", quote(text));
  return static_cast<std::size_t>(bytes);
}

double parse_bandwidth(std::string_view text) {
  std::string_view amount = trim(text);
  if (lower_case(amount).ends_with("/s")) amount.remove_suffix(2);
  const Units bits{{"kbit", 1e3 / 8}, {"mbit", 1e6 / 8}, {"gbit", 1e9 / 8},
                   {"kbps", 1e3 / 8}, {"mbps", 1e6 / 8}, {"gbps", 1e9 / 8}};
  // "Mb" could be bits or bytes, so it is neither.
  const double bytes =
      amount.ends_with('b') ? 0 : parse_quantity(amount, with_multiples_of_bytes(bits)).value_or(0);
  if (bytes < 1) fail("{} is not a bandwidth; write it like 1Gbit/s or 100MB/s", quote(text));
  return bytes;
}

Clock::duration parse_duration(std::string_view text) {
  if (trim(text) == "0") return {};
  const auto seconds = parse_quantity(
      text, {{"us", 1e-6}, {"\u00b5s", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}});
  if (!seconds || *seconds > seconds_of(std::chrono::years(1))) {
    fail("{} is not a time of up to a year; write it like 500us, 2ms, 30s or 5min", quote(text));
  }
  return std::chrono::round<Clock::duration>(std::chrono::duration<double>(*seconds));
}

Clock::duration parse_time_limit(std::string_view text) {
  const Clock::duration limit = parse_duration(text);
  if (limit <= Clock::duration()) fail("this time must be above 0");
  return limit;
}

}  // namespace sluice
