#pragma once

#include <map>

#include "tensor/signature.h"

namespace sluice {

// Both ends are in it.
struct ValueRange {
  double least = 0;
  double most = 0;

  // Throws unless both are numbers, in order.
  static ValueRange parse(std::string_view least, std::string_view most);
};

// What a model's owner allows its requests beyond what its signature does. The keys are inputs.
struct RequestLimits {
  std::map<std::string, Shape> max_shapes;
  std::map<std::string, ValueRange> ranges;

  // Throws if a limit names no input of the model, or cannot apply to it.
  void require_fit(const Signature& signature) const;

  // Throws, naming the input, if a request is outside a limit.
  void check(const Signature& signature, std::span<const Tensor> inputs) const;
};

}  // namespace sluice
