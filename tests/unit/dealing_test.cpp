#include "partitioner/dealing.h"

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> deal(const std::vector<std::string_view>& names, std::size_t stages) {
  std::vector<Device> devices(names.size());
  std::ranges::transform(names, devices.begin(), Device::parse);
  std::vector<std::string> hands;
  for (const std::vector<Device>& hand : deal_devices(devices, stages)) hands.push_back(format_devices(hand));
  return hands;
}

TEST(Dealing, NamedDevicesStayWholeIfThereAreEnough) {
  EXPECT_THAT(deal({"cpu:0-2", "cpu:5"}, 2), ElementsAre("cpu:0-2", "cpu:5"));
  EXPECT_THAT(deal({"cpu:0-1", "cpu:2-3"}, 1), ElementsAre("cpu:0-1 cpu:2-3"));
}

TEST(Dealing, OtherwiseCoresBecomeReplicas) {
  EXPECT_THAT(deal({"cpu:0-4"}, 2), ElementsAre("cpu:0 cpu:1 cpu:2", "cpu:3 cpu:4"));
}

TEST(Dealing, NeighboursShareScarceCores) {
  EXPECT_THAT(deal({"cpu:2,7"}, 3), ElementsAre("cpu:2", "cpu:2", "cpu:7"));
}

}  // namespace
}  // namespace sluice::test
