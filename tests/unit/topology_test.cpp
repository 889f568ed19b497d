#include "partitioner/device_pools.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;

std::vector<int> cpus_in(std::string_view list) {
  return Device::parse(fmt::format("cpu:{}", list)).cpus();
}

// Two sockets of six cores. As on many servers, CPU numbers alternate between them, and the siblings follow.
Topology server() {
  Topology topology;
  for (int cpu = 0; cpu < 12; ++cpu) topology.groups.push_back({"core", {cpu, cpu + 12}});
  for (const char* kind : {"L3", "numa"}) {
    for (int socket = 0; socket < 2; ++socket) {
      CpuGroup& group = topology.groups.emplace_back(CpuGroup{kind});
      for (int cpu = socket; cpu < 24; cpu += 2) group.cpus.push_back(cpu);
    }
  }
  return topology;
}

// Two fast cores with siblings, and four slow ones without.
Topology laptop() {
  return {.groups = {{"core", {0, 1}},
                     {"core", {2, 3}},
                     {"core", {4}},
                     {"core", {5}},
                     {"core", {6}},
                     {"core", {7}},
                     {"L3", cpus_in("0-7")}},
          .core_kinds = {cpus_in("0-3"), cpus_in("4-7")}};
}

TEST(DevicePools, KeepSocketsTogetherAndSiblingsAside) {
  const DevicePools cores = pool_single_cores(server(), cpus_in("0-23"), 2);
  ASSERT_EQ(cores.pools.size(), 1);
  EXPECT_THAT(cores.pools[0].ids, ElementsAre(0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11));
  EXPECT_THAT(cores.pools[0].widths, ElementsAre(1, 2, 6, 12));
  EXPECT_EQ(cores.sibling_of(Device({0, 2})), Device({12, 14}));
  EXPECT_TRUE(cores.spans_numa_nodes);
  EXPECT_FALSE(pool_single_cores(server(), {0, 2}, 2).spans_numa_nodes);
}

TEST(DevicePools, UseSiblingsWhenCoresAreTooFew) {
  const DevicePools cores = pool_single_cores(server(), {0, 12, 2}, 3);
  EXPECT_EQ(cores.most_replicas(), 3);
  EXPECT_TRUE(cores.siblings.empty());
}

TEST(DevicePools, KeepUnlikeCoresApart) {
  const DevicePools cores = pool_single_cores(laptop(), cpus_in("0-7"), 2);
  ASSERT_EQ(cores.pools.size(), 2);
  EXPECT_THAT(cores.pools[0].ids, ElementsAre(0, 2));
  EXPECT_THAT(cores.pools[1].ids, ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(cores.sibling_of(Device({4})), std::nullopt);

  const DevicePools named = pool_whole_devices(laptop(), {Device({6, 7}), Device({0}), Device({4, 5})});
  EXPECT_THAT(named.pools[0].ids, ElementsAre(6, 7, 4, 5));
  EXPECT_EQ(named.most_replicas(), 3);
}

TEST(BestCpus, SpendAQuotaOnWholeCoresOfOneCache) {
  EXPECT_THAT(best_cpus(server(), cpus_in("0-23"), 3), ElementsAre(0, 2, 4));
  EXPECT_THAT(best_cpus(laptop(), cpus_in("0-7"), 3), ElementsAre(0, 2, 4));
}

}  // namespace
}  // namespace sluice::test
