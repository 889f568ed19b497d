#pragma once

#include "core/signature.h"
#include "scheduler/rows.h"
#include "scheduler/scheduler.h"

namespace sluice {

// Requests ran joined, and got other values than they get alone.
class RowsDiffer : public Error {
 public:
  using Error::Error;
};

// Throws, saying why, unless requests that run joined get the answers that they get alone. It tries requests
// of the sample's shape, so it is evidence and not proof.
void require_independent_rows(const Signature& signature, const TensorList& sample, Scheduler& running);

}  // namespace sluice
