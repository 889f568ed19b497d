#pragma once

#include "scheduler/batcher.h"
#include "tensor/rows.h"
#include "tensor/signature.h"

namespace sluice {

// Thrown when batched requests get other values than they get alone.
class RowsDiffer : public Error {
 public:
  using Error::Error;
};

// Throws, saying why, unless requests that run joined get the answers that they get alone. It tries requests
// of the sample's shape, so it is evidence and not proof.
void require_independent_rows(const Signature& signature, const TensorList& sample, Batcher& running);

}  // namespace sluice
