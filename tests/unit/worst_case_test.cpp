#include "engines/onnxruntime/worst_case.h"

#include <gtest/gtest.h>
#include <onnx/defs/parser.h>

namespace sluice {
namespace {

bool has_worst_case(const std::string& graph) {
  const std::string text = R"(<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>)" + graph;
  OnnxModel model;
  EXPECT_TRUE(onnx::OnnxParser::Parse(model.proto, text.c_str()).IsOK()) << graph;
  return worst_case_time_of(model).has_value();
}

TEST(WorstCase, NeedsFewElementsInFixedShapes) {
  EXPECT_TRUE(has_worst_case("g (float[2048] x) => (float[2048] y) { y = Relu(x) }"));
  EXPECT_FALSE(has_worst_case("g (float[1000,1000] x) => (float[1000,1000] y) { y = Relu(x) }"));
  EXPECT_FALSE(has_worst_case("g (float[N] x) => (float[N] y) { y = Relu(x) }"));
  EXPECT_FALSE(has_worst_case("g (float[1] x, int64[1] n) => (float[4] y) { y = Expand(x, n) }"));
}

TEST(WorstCase, RulesOutStateOpenEndedWorkAddressesAndTraps) {
  EXPECT_FALSE(has_worst_case(
      "g (float[1,1,4,4] x, float[1,4] box, int64[1] i) => (float[1,1,1,1] y) { y = RoiAlign(x, box, i) }"));
  EXPECT_FALSE(has_worst_case("g (float[4] x) => (float[4] y) { y = RandomUniformLike<seed=1.0>(x) }"));
  EXPECT_FALSE(has_worst_case("g (float[4] x) => (float[4] y) { y = ai.onnx.ml.Binarizer(x) }"));
  EXPECT_FALSE(has_worst_case("g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"));
  EXPECT_FALSE(has_worst_case("g (int64[1] a, int64[1] b) => (int64[1] y) { y = Div(a, b) }"));
  EXPECT_TRUE(has_worst_case("g (float[1] a, float[1] b) => (float[1] y) { y = Div(a, b) }"));
  EXPECT_FALSE(has_worst_case("g (float[4] x, int64[2] s) => (float[2,2] y) { y = Reshape(x, s) }"));
}

}  // namespace
}  // namespace sluice
