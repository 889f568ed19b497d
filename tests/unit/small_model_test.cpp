#include <gtest/gtest.h>
#include <onnx/defs/parser.h>

#include "engines/onnx/small_executor.h"

namespace sluice {
namespace {

bool counts_as_small(const std::string& graph) {
  const std::string text = R"(<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>)" + graph;
  OnnxModel model;
  EXPECT_TRUE(onnx::OnnxParser::Parse(model.proto, text.c_str()).IsOK()) << graph;
  return is_small_and_fixed(model);
}

TEST(SmallModel, HasFewElementsInFixedShapes) {
  EXPECT_TRUE(counts_as_small("g (float[2048] x) => (float[2048] y) { y = Relu(x) }"));
  EXPECT_FALSE(counts_as_small("g (float[2049] x) => (float[2049] y) { y = Relu(x) }"));
  EXPECT_FALSE(counts_as_small("g (float[N] x) => (float[N] y) { y = Relu(x) }"));
  EXPECT_FALSE(counts_as_small("g (float[1] x, int64[1] n) => (float[4] y) { y = Expand(x, n) }"));
}

TEST(SmallModel, HasNoOperatorWithStateOrOpenEndedWork) {
  EXPECT_FALSE(counts_as_small(
      "g (float[1,1,4,4] x, float[1,4] box, int64[1] i) => (float[1,1,1,1] y) { y = RoiAlign(x, box, i) }"));
  EXPECT_FALSE(counts_as_small("g (float[4] x) => (float[4] y) { y = RandomUniformLike<seed=1.0>(x) }"));
  EXPECT_FALSE(counts_as_small("g (float[4] x) => (float[4] y) { y = ai.onnx.ml.Binarizer(x) }"));
}

}  // namespace
}  // namespace sluice
