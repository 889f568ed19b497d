#pragma once

#include "tensor/signature.h"
#include "triton/config.pb.h"

// The tensors that a configuration states, beside those that its model has.
namespace sluice::triton {

std::vector<std::int64_t> with_batch(const google::protobuf::RepeatedField<std::int64_t>& dims,
                                     int max_batch);

// Null if it is not stated.
const TensorConfig* config_of(const google::protobuf::RepeatedPtrField<TensorConfig>& tensors,
                              const std::string& name);

// With what Triton's ONNX backend fills in from the model: a batch size, tensors, and reshapes of scalars.
Config completed(Config config, const Signature& model);

// Throws if a stated type or shape is not the served one. Lists the inputs of which more shapes are taken.
void check_stated_tensors(const Config& config, const Signature& served, std::vector<std::string>& dropped);

}  // namespace sluice::triton
