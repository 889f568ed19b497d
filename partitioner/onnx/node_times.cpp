#include "partitioner/onnx/node_times.h"

#include <algorithm>

#include "engines/onnx/kernel_times.h"
#include "engines/onnx/session.h"
#include "engines/onnx/types.h"

namespace sluice {
namespace {

constexpr std::string_view kNodePrefix = "sluice_node_";

// A blocked kernel is named after its first node's output, and may hold a residual Add and an activation too.
int origin_of_blocked(const onnx::NodeProto& kernel, const GraphIndex& portable) {
  const std::string tensor = kernel.name().substr(0, kernel.name().rfind("_nchwc"));
  int node = portable.producer(tensor);
  if (node == GraphIndex::kNoNode) {
    node = portable.producer(tensor.substr(0, tensor.rfind('_')));  // "x_bn_nchwc"
  }
  if (node == GraphIndex::kNoNode) return node;
  const auto absorb = [&](std::string_view op) {
    const std::vector<int>& readers = portable.consumers(portable.graph().node(node).output(0));
    if (readers.size() == 1 && portable.graph().node(readers.front()).op_type() == op) node = readers.front();
  };
  if (kernel.op_type() == "Conv" && kernel.input_size() == 4) absorb("Add");
  if (const onnx::AttributeProto* activation = find_attribute(kernel, "activation")) absorb(activation->s());
  return node;
}

// The last of the portable nodes that a kernel stands for, if that can be told.
int origin_of(const onnx::NodeProto& kernel, const GraphIndex& portable) {
  for (const std::string& output : kernel.output()) {
    if (const int node = portable.producer(output); node != GraphIndex::kNoNode) return node;
  }
  if (const auto node = number_in(kernel.name(), kNodePrefix, portable.graph().node_size())) return *node;
  return kernel.name().find("_nchwc") != std::string::npos ? origin_of_blocked(kernel, portable)
                                                           : GraphIndex::kNoNode;
}

}  // namespace

NodeTimer::NodeTimer(const OnnxModel& model, bool optimize)
    : kernels_(model), node_count_(model.proto.graph().node_size()) {
  number_nodes(*kernels_.proto.mutable_graph(), kNodePrefix);
  if (optimize) kernels_ = optimize_for_this_cpu(kernels_);
  const GraphIndex portable(model.proto.graph());
  std::vector<bool> runs_last(node_count_);
  for (const onnx::NodeProto& kernel : kernels_.proto.graph().node()) {
    if (origins_.emplace_back(origin_of(kernel, portable)) != GraphIndex::kNoNode)
      runs_last[origins_.back()] = true;
  }
  for (int node = 0; node < portable.graph().node_size(); ++node) {
    const auto& outputs = portable.graph().node(node).output();
    if (!runs_last[node]) fused_tensors_.insert(outputs.begin(), outputs.end());
  }
}

NodeTimes NodeTimer::run(const std::vector<NamedTensor>& sample, const Device& device) const {
  NodeTimes times{.seconds = std::vector<double>(node_count_),
                  .output_bytes = std::vector<std::uint64_t>(node_count_)};
  if (node_count_ == 0) return times;
  const auto records =
      profile_kernels(kernels_, arrange_inputs(signature_of(kernels_.proto), sample), device);
  int charged = 0;  // a kernel that the engine added, such as a reorder, goes with the one before it
  for (std::size_t kernel = 0; kernel < origins_.size(); ++kernel) {
    if (origins_[kernel] != GraphIndex::kNoNode) {
      charged = origins_[kernel];
      times.output_bytes[charged] = records[kernel].output_bytes;
    }
    times.seconds[charged] += records[kernel].seconds;
  }
  return times;
}

}  // namespace sluice
