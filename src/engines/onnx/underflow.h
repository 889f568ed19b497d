#pragma once

#include <onnx/onnx_pb.h>

namespace sluice {

// Each weight that attention masks out is an exp() that underflows, and Intel's CPUs take a hundred times as
// long over such a result. So a graph with attention may round results below the normal range to zero, unless
// it also has an operator that makes or magnifies such numbers on purpose.
bool may_flush_underflow(const onnx::GraphProto& graph);

// While an enabled one lives, its thread rounds so. Inputs of that size are still read as they are.
class UnderflowFlush {
 public:
  explicit UnderflowFlush(bool enabled);
  ~UnderflowFlush();
  UnderflowFlush(const UnderflowFlush&) = delete;
  UnderflowFlush& operator=(const UnderflowFlush&) = delete;

 private:
  bool changed_;
};

}  // namespace sluice
