#pragma once

#include "pipeline/pipeline.h"
#include "scheduler/flow.h"

namespace sluice {

// Keeps tensors between GPU stages off the host, and links the GPUs that they pass between. The flow's stages
// and replicas are the pipeline's.
void link_gpu_stages(const Pipeline& pipeline, Flow& flow);

}  // namespace sluice
