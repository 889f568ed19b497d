#pragma once

#include "tensor/signature.h"

namespace sluice {

// Throws unless every client can put the name in a URL as it is.
void check_model_name(std::string_view name);

// A valid name for a model, from that of its file.
std::string nearest_model_name(std::string name);

// Throws if the protocol cannot carry the model's inputs, or any of its outputs.
void check_servable(const Signature& signature);

}  // namespace sluice
