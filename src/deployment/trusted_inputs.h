#pragma once

#include "deployment/request_limits.h"
#include "pipeline/pipeline.h"

namespace sluice {

// An index that is just out of range does not crash: it reads what another request left in memory. So this
// throws if a trial shows that a stage trusts integers that come from a request's input, and that input has
// no range.
void require_ranges_for_trusted_inputs(const Pipeline& pipeline, const RequestLimits& limits);

}  // namespace sluice
