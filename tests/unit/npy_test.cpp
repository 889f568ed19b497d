// The end-to-end tests check the format against NumPy itself. These check damaged files.

#include "tensor/npy.h"

#include "tests/unit/mutate.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

TEST(Npy, EveryTruncationIsRefused) {
  const std::string whole = encode_npy(tensor_of<float>(DataType::kFloat32, {1, 2, 3}));
  EXPECT_THAT(decode_npy(whole).elements<float>(), testing::ElementsAre(1, 2, 3));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(decode_npy(whole.substr(0, size)), Error) << size;
  }
}

TEST(Npy, DamagedFilesAreReadOrRefused) {
  const std::array samples{encode_npy(number(1)),
                           encode_npy(tensor_of<std::string>(DataType::kBytes, {"a", "é"}))};
  std::mt19937 random(1);
  std::array<int, 2> outcomes{};
  for (int round = 0; round < 20'000; ++round) {
    const std::string text = mutate(samples.at(round % 2), random);
    const std::vector<char> exact(text.begin(), text.end());  // so that ASan sees a read past the end
    try {
      EXPECT_LE(decode_npy({exact.data(), exact.size()}).size(), exact.size());
      ++outcomes[0];
    } catch (const Error&) {
      ++outcomes[1];
    }
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(100)));
}

}  // namespace
}  // namespace sluice::test
