#pragma once

#include <map>

#include "scheduler/batcher.h"
#include "tensor/signature.h"

namespace sluice {

using PadValues = std::map<std::string, double>;  // by input

// What the signature tells of the padding. Throws if the values do not suit its inputs.
Padding padding_for(const Signature& signature, const PadValues& values);

// Runs the sample at several lengths, alone and padded, to learn how to trim the outputs. Throws, saying why,
// if padding changes an answer.
Padding probe_padding(const Signature& signature, const PadValues& values, const TensorList& sample,
                      Batcher& running);

}  // namespace sluice
