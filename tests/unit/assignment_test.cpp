#include "partitioner/assignment.h"

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> shares_of(const std::vector<std::string_view>& names, std::size_t stages) {
  std::vector<Device> devices(names.size());
  std::ranges::transform(names, devices.begin(), Device::parse);
  std::vector<std::string> shares;
  for (const std::vector<Device>& share : share_devices(devices, stages))
    shares.push_back(format_devices(share));
  return shares;
}

TEST(Assignment, NamedDevicesStayWholeIfThereAreEnough) {
  EXPECT_THAT(shares_of({"cpu:0-2", "cpu:5"}, 2), ElementsAre("cpu:0-2", "cpu:5"));
  EXPECT_THAT(shares_of({"cpu:0-1", "cpu:2-3"}, 1), ElementsAre("cpu:0-1 cpu:2-3"));
}

TEST(Assignment, OtherwiseCoresBecomeReplicas) {
  EXPECT_THAT(shares_of({"cpu:0-4"}, 2), ElementsAre("cpu:0 cpu:1 cpu:2", "cpu:3 cpu:4"));
}

TEST(Assignment, NeighboursShareScarceCores) {
  EXPECT_THAT(shares_of({"cpu:2,7"}, 3), ElementsAre("cpu:2", "cpu:2", "cpu:7"));
}

}  // namespace
}  // namespace sluice::test
