#pragma once

#include <cstdint>
#include <string_view>

namespace sluice {

// The least exact arithmetic that a stage allows. A device that has nothing like it runs the model as
// written.
enum class Precision : std::uint8_t {
  kFp32,  // the model as written
  kTf32,  // NVIDIA's tensor cores may round the factors of FP32 products to 10 bits
};

std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view text);

}  // namespace sluice
