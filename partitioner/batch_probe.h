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

// Throws, saying why, unless requests that run joined get the answers that they get alone. It tries the
// sample's rows and made-up ones, as a second check on a RowProof or a user's word.
void probe_rows(const Signature& signature, const TensorList& sample, Batcher& running);

}  // namespace sluice
