#pragma once

#include "pipeline/pipeline.h"

namespace sluice {

// Puts the stages of `inner` in the place of one stage, whose model has the signature of `inner`. They are
// named OUTER-INNER, but a lone one takes the outer name. If the outer stage has devices, each of them gets
// those. The pipeline's own signature stays.
Pipeline splice(Pipeline pipeline, std::size_t stage, Pipeline inner);

}  // namespace sluice
