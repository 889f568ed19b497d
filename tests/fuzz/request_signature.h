#pragma once

#include "server/infer_request.h"
#include "tests/fuzz/fuzz.h"

namespace sluice::fuzz {

// An input of each kind of element.
inline const Signature& request_signature() {
  static const Signature signature{.inputs = {{"a", DataType::kFloat32},
                                              {.name = "b", .type = DataType::kBytes, .optional = true},
                                              {.name = "c", .type = DataType::kInt16, .optional = true},
                                              {.name = "d", .type = DataType::kBool, .optional = true}},
                                   .outputs = {{"y"}}};
  return signature;
}

// What was decoded must suit the model, and every byte of it must be there.
inline void check_request(const InferRequest& request) {
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (!request.inputs[i].present()) continue;
    check_input(request_signature().inputs.at(i), request.inputs[i].type(), request.inputs[i].shape());
    const Tensor binary = as_binary(request.inputs[i]);
    require(std::vector(binary.bytes().begin(), binary.bytes().end()).size() >= request.inputs[i].size());
  }
  require(request.outputs.size() == 1);
}

}  // namespace sluice::fuzz
