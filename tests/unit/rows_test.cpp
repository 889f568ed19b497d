#include "tensor/rows.h"

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;

TensorList request_of(const std::vector<std::uint64_t>& pairs, const std::vector<std::string>& texts) {
  const Tensor flat = tensor_of(DataType::kUint64, pairs);
  return {Tensor(flat.type(), {std::ssize(texts), 2}, flat.data()), tensor_of(DataType::kBytes, texts),
          Tensor::allocate(DataType::kFloat32, {std::ssize(texts), 0})};
}

TEST(Rows, PaddingRepeatsTheLastRow) {
  const TensorList first = request_of({1, 2}, {"a"});
  const TensorList second = request_of({3, 4, 5, 6}, {"b", "c"});
  const TensorList joined = join_rows(std::array{&first, &second}, 5);
  EXPECT_THAT(joined[0].elements<std::uint64_t>(), ElementsAre(1, 2, 3, 4, 5, 6, 5, 6, 5, 6));
  EXPECT_THAT(joined[1].elements<std::string>(), ElementsAre("a", "b", "c", "c", "c"));
  EXPECT_EQ(joined[2].shape(), Shape({5, 0}));
  EXPECT_EQ(rows_of(join_rows(std::array{&first, &second}, 2)), 3);
}

}  // namespace
}  // namespace sluice::test
