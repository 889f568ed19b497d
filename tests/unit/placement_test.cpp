#include "partitioner/placement.h"

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> deal(const std::vector<std::string_view>& names, std::size_t stages) {
  std::vector<Device> devices(names.size());
  std::ranges::transform(names, devices.begin(), Device::parse);
  std::vector<std::string> seats;
  for (const Seat& seat : deal_seats(devices, stages)) {
    seats.push_back(fmt::format("{} = {}", format_devices(seat.replicas), seat.cores));
  }
  return seats;
}

TEST(Placement, NamedDevicesStayWholeIfThereAreEnough) {
  EXPECT_THAT(deal({"cpu:0-2", "cpu:5"}, 2), ElementsAre("cpu:0-2 = 3", "cpu:5 = 1"));
  EXPECT_THAT(deal({"cpu:0-1", "cpu:2-3"}, 1), ElementsAre("cpu:0-1 cpu:2-3 = 4"));
}

TEST(Placement, OtherwiseCoresBecomeReplicas) {
  EXPECT_THAT(deal({"cpu:0-4"}, 2), ElementsAre("cpu:0 cpu:1 cpu:2 = 3", "cpu:3 cpu:4 = 2"));
}

TEST(Placement, NeighboursShareScarceCores) {
  EXPECT_THAT(deal({"cpu:2,7"}, 3), ElementsAre("cpu:2 = 0.5", "cpu:2 = 0.5", "cpu:7 = 1"));
}

}  // namespace
}  // namespace sluice::test
