#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace sluice {

enum class Precision : std::uint8_t {
  kFp32,  // the model as written
  kTf32,  // NVIDIA's tensor cores may round the factors of FP32 products to 10 bits
  kBf16,
  kFp16,
};

inline constexpr std::array kLowerPrecisions{Precision::kTf32, Precision::kBf16, Precision::kFp16};

std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view text);

// How a stage is computed. What is not set is the planner's to choose. A machine that lacks an engine or a
// precision runs the model as written, in its format's own engine.
struct Compute {
  std::string engine;
  std::optional<Precision> precision;
  bool flush_underflow = false;  // numbers below the normal range count as zero
  bool cuda_graphs = false;      // a run replays the launches of an earlier one
  bool order_by_events = false;  // the next stage on a GPU is enqueued before this one has ended

  Precision arithmetic() const { return precision.value_or(Precision::kFp32); }
  bool is_lowered() const { return arithmetic() != Precision::kFp32 || flush_underflow; }

  // Takes whatever `other` sets.
  void override_with(const Compute& other);

  bool operator==(const Compute&) const = default;
};

// Its switches, by their keys in files.
inline constexpr std::array<std::pair<const char*, bool Compute::*>, 3> kComputeSwitches{
    {{"flush_underflow", &Compute::flush_underflow},
     {"cuda_graphs", &Compute::cuda_graphs},
     {"order_by_events", &Compute::order_by_events}}};

class YamlValue;

// From the keys of a stage, or of a daemon's model.
Compute read_compute(const YamlValue& owner);

// Those keys, for what is set.
Json keys_of(const Compute& compute);

std::string describe(const Compute& compute);  // "openvino, bf16"; empty if nothing is set

}  // namespace sluice
