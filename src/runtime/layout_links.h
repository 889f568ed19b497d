#pragma once

#include "pipeline/pipeline.h"

namespace sluice {

// The same pipeline for this CPU alone: where both ends of a binding can, they exchange the tensor in the
// layout that the engine computes in. What the pipeline takes and gives stays plain, and so does all that
// a stage with a GPU or a host does.
Pipeline link_layouts(Pipeline pipeline);

}  // namespace sluice
