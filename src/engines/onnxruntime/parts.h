#pragma once

#include "engines/cutter.h"
#include "engines/engine.h"
#include "formats/onnx/model.h"
#include "pipeline/pipeline.h"

// The engine's methods that have a source file of their own.
namespace sluice {

std::unique_ptr<Cutter> make_onnx_cutter(const OnnxModel& model, const std::vector<NamedTensor>& sample,
                                         CutFor use);

Speed time_matrix_products(const Device& cpus);

// The same pipeline for this CPU alone: where both ends of a binding can, they exchange the tensor in the
// layout that the engine computes in. What the pipeline takes and gives stays plain, and so does all that
// a stage with a GPU, a host or another engine does.
Pipeline link_layouts(Pipeline pipeline);

}  // namespace sluice
