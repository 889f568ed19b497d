#include "engines/onnxruntime/executor.h"
#include "engines/onnxruntime/parts.h"
#include "engines/onnxruntime/session.h"
#include "platform/affinity.h"

namespace sluice {
namespace {

OnnxModel product_of_two_matrices() {
  OnnxModel model;
  model.proto.set_ir_version(8);
  model.proto.add_opset_import()->set_version(17);
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type("MatMul");
  const auto declare = [](onnx::ValueInfoProto& value, const char* name) {
    value.set_name(name);
    value.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
    return name;
  };
  node.add_input(declare(*graph.add_input(), "a"));
  node.add_input(declare(*graph.add_input(), "b"));
  node.add_output(declare(*graph.add_output(), "y"));
  return model;
}

// The mean, and not the best, so that a CPU quota or a busy neighbour counts.
double seconds_for(Executor& executor, std::int64_t rows, std::int64_t side) {
  constexpr std::chrono::milliseconds kLongEnough{300};
  const std::array inputs{Tensor::allocate(DataType::kFloat32, {rows, side}),
                          Tensor::allocate(DataType::kFloat32, {side, side})};
  for (const Tensor& input : inputs) std::ranges::fill(input.elements<float>(), 1.0F);
  std::array<Tensor, 1> outputs;
  executor.run(inputs, outputs, {});
  const Clock::time_point began = Clock::now();
  int runs = 0;
  for (; Clock::now() < began + kLongEnough; ++runs) executor.run(inputs, outputs, {});
  return seconds_of(Clock::now() - began) / runs;
}

}  // namespace

Speed time_matrix_products(const Device& cpus) {
  static constexpr std::int64_t kInCaches = 512;
  static constexpr std::int64_t kPastCaches = 4096;
  OnnxExecutor executor(
      open_pinned_session(product_of_two_matrices(), session_options(ORT_DISABLE_ALL), cpus.cpus()),
      {"a", "b"}, {"y"});
  return call_pinned(cpus.cpus().front(), [&] {
    return Speed{2.0 * kInCaches * kInCaches * kInCaches / seconds_for(executor, kInCaches, kInCaches),
                 1.0 * sizeof(float) * kPastCaches * kPastCaches / seconds_for(executor, 1, kPastCaches)};
  });
}

}  // namespace sluice
