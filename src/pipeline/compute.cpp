#include "pipeline/compute.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/text.h"
#include "base/yaml_value.h"

namespace sluice {
namespace {

constexpr std::array<std::string_view, 4> kPrecisionNames{"fp32", "tf32", "bf16", "fp16"};

}  // namespace

std::string_view name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<std::size_t>(precision));
}

Precision parse_precision(std::string_view text) {
  const auto* found = std::ranges::find(kPrecisionNames, lower_case(trim(text)));
  if (found == kPrecisionNames.end())
    fail("{} is not a precision; write fp32, bf16, fp16 or tf32", quote(text));
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

void Compute::override_with(const Compute& other) {
  if (!other.engine.empty()) engine = other.engine;
  if (other.precision) precision = other.precision;
  for (const auto& [key, member] : kComputeSwitches) this->*member |= other.*member;
}

Compute read_compute(const YamlValue& owner) {
  Compute compute;
  if (const YamlValue* engine = owner.find("engine")) compute.engine = lower_case(trim(engine->text()));
  if (const YamlValue* precision = owner.find("precision"))
    compute.precision = precision->parsed(parse_precision);
  for (const auto& [key, member] : kComputeSwitches) {
    if (const YamlValue* word = owner.find(key)) compute.*member = word->truth();
  }
  return compute;
}

Json keys_of(const Compute& compute) {
  Json keys = Json::object();
  if (!compute.engine.empty()) keys["engine"] = compute.engine;
  if (compute.precision) keys["precision"] = name_of(*compute.precision);
  for (const auto& [key, member] : kComputeSwitches) {
    if (compute.*member) keys[key] = true;
  }
  return keys;
}

std::string describe(const Compute& compute) {
  std::vector<std::string_view> words;
  if (!compute.engine.empty()) words.emplace_back(compute.engine);
  if (compute.precision) words.push_back(name_of(*compute.precision));
  for (const auto& [key, member] : kComputeSwitches) {
    if (compute.*member) words.emplace_back(key);
  }
  return fmt::format("{}", fmt::join(words, ", "));
}

}  // namespace sluice
