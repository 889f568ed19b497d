#pragma once

#include <string>
#include <vector>

#include "core/tensor.h"

namespace sluice {

struct RequestedOutput {
  std::size_t index = 0;        // in the model's signature
  bool binary = false;          // as bytes after the JSON
  std::size_t top_classes = 0;  // if not 0, the classification extension replaces the tensor
};

// An inference request that has been checked against its model.
struct InferRequest {
  std::string id;
  std::vector<Tensor> inputs;  // in the signature's order
  std::vector<RequestedOutput> outputs;
};

}  // namespace sluice
