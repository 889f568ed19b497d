#include "pipeline/precision.h"

#include "base/error.h"
#include "base/text.h"

namespace sluice {

std::string_view name_of(Precision precision) {
  return precision == Precision::kTf32 ? "tf32" : "fp32";
}

Precision parse_precision(std::string_view text) {
  const std::string name = lower_case(trim(text));
  for (const Precision precision : {Precision::kFp32, Precision::kTf32}) {
    if (name == name_of(precision)) return precision;
  }
  if (name == "fp16" || name == "bf16")
    fail("Sluice does not convert a model to {0}; write fp32 or tf32, or export the model in {0}", name);
  fail("{} is not a precision; write fp32 or tf32", quote(text));
}

}  // namespace sluice
