#include "partitioner/compare.h"

#include <limits>

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

auto comparing(const std::vector<float>& expected, const std::vector<float>& actual) {
  return [=] {
    return compare_values({"y", tensor_of(DataType::kFloat32, expected)},
                          tensor_of(DataType::kFloat32, actual));
  };
}

TEST(Compare, AllowsRoundingAndNoMore) {
  EXPECT_NEAR(comparing({1000, 0, kNan, kInfinity}, {1000, 0.05F, kNan, kInfinity})(), 5e-5, 1e-9);
  EXPECT_THAT(comparing({1000, 0}, {1000, 0.2F}), fails_with("output 'y' differs by 0.0002"));
  EXPECT_THAT(comparing({kInfinity, 1}, {kInfinity, 2}), fails_with("differs"));
  EXPECT_THAT(comparing({0}, {1e-9F}), fails_with("differs"));
  EXPECT_THAT(comparing({1}, {kNan}), fails_with("differs"));
  EXPECT_THAT(comparing({kNan}, {1}), fails_with("differs"));
  EXPECT_THAT(comparing({kInfinity}, {-kInfinity}), fails_with("differs"));
  EXPECT_THAT(comparing({1}, {1, 1}), fails_with("is FP32 [2] instead of FP32 [1]"));
}

TEST(Compare, AnotherDeviceMayBeOffByATenth) {
  const NamedTensor expected{"y", tensor_of<float>(DataType::kFloat32, {100, 0})};
  EXPECT_NEAR(compare_roughly(expected, tensor_of<float>(DataType::kFloat32, {100, 5})), 0.05, 1e-9);
  EXPECT_THAT([&] { compare_roughly(expected, tensor_of<float>(DataType::kFloat32, {100, 20})); },
              fails_with("differs by 0.2"));
}

TEST(Compare, ADiscontinuousOutputMayHaveAnyFiniteValues) {
  const auto on_gpu = [](const std::vector<float>& expected, const std::vector<float>& actual) {
    return [=] {
      compare_finiteness({"y", tensor_of(DataType::kFloat32, expected)},
                         tensor_of(DataType::kFloat32, actual));
    };
  };
  EXPECT_NO_THROW(on_gpu({1, 2}, {2, 1, 0})());
  EXPECT_NO_THROW(on_gpu({1, -kInfinity}, {-kInfinity, 1})());
  EXPECT_THAT(on_gpu({1, 2}, {1, kInfinity}),
              fails_with("output 'y' has a NaN or an infinity as it is placed"));
  EXPECT_THAT(on_gpu({1, 2}, {kNan, 2}), fails_with("a NaN"));
}

TEST(Compare, IntegersMustBeEqual) {
  constexpr std::uint64_t kLarge = std::uint64_t{1} << 60U;
  EXPECT_THAT([] { compare_values({"y", number(kLarge)}, number(kLarge + 1)); }, fails_with("differs"));
}

}  // namespace
}  // namespace sluice::test
