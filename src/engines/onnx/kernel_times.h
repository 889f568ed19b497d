#pragma once

#include "core/device.h"
#include "core/tensor.h"
#include "engines/onnx/model.h"

namespace sluice {

struct KernelRecord {
  double seconds = 0;  // near its fastest run: whatever else the machine does only ever adds time
  std::uint64_t output_bytes = 0;
};

// Runs the model under the engine's profiler, just as it is written. Gives a record for each of its nodes.
std::vector<KernelRecord> profile_kernels(OnnxModel model, const std::vector<Tensor>& inputs,
                                          const Device& device);

// Names the nodes PREFIX0, PREFIX1 and so on, so that they can be told whatever the exporter called them.
void number_nodes(onnx::GraphProto& graph, std::string_view prefix);

// The number of such a name within a longer one, if it is below `limit`.
std::optional<int> number_in(std::string_view name, std::string_view prefix, int limit);

}  // namespace sluice
