#pragma once

#include "pipeline/pipeline.h"

namespace sluice {

// The same pipeline for this CPU alone: where both ends of a binding can, they exchange the tensor in the
// engine's blocked layout. What the pipeline takes and gives stays plain.
Pipeline link_blocked_layouts(Pipeline pipeline);

}  // namespace sluice
