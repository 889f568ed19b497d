#include "partitioner/search/search.h"

#include <numeric>

#include "partitioner/baseline.h"
#include "partitioner/search/cost_file.h"
#include "tests/unit/mutate.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;

CostTable chain(const std::vector<double>& times, std::size_t devices) {
  CostTable table{
      .pools = {{.kind = "cpu", .ids = std::vector<int>(devices), .timings = {{.times = times}}}}};
  std::iota(table.pools[0].ids.begin(), table.pools[0].ids.end(), 0);
  for (std::size_t node = 0; node < times.size(); ++node) {
    table.graph.nodes.push_back({fmt::format("n{}", node), "Op"});
    if (node > 0)
      table.graph.values.push_back(
          {.name = fmt::format("t{}", node - 1), .producer = node - 1, .consumers = {node}});
  }
  return table;
}

TEST(Search, CutsThroughAFusionOnlyWhenItMust) {
  CostTable table = chain({1, 2, 2, 2}, 4);
  table.graph.values[1].fused = true;
  EXPECT_EQ(search(table, {.replicas = false, .stages = 2}).placement.stage_of, (Assignment{0, 0, 0, 1}));
  EXPECT_EQ(search(table, {.stages = 4}).placement.stage_of, (Assignment{0, 1, 2, 3}));
  EXPECT_THAT([&] { search(table, {.stages = 5}); }, fails_with("cannot be cut into 5 stages"));
}

TEST(Search, MoreStagesThanDevicesKeepTheDevicesEven) {
  const CostTable table = chain({5, 1, 1, 1, 1, 1}, 2);
  const Placement placement = search(table, {.stages = 4}).placement;
  EXPECT_THAT(placement.group_of_stage, ElementsAre(0, 1, 1, 1));
  EXPECT_EQ(estimate(table, placement).time_per_sample, 5);
}

TEST(Search, PrefersReplicasOfTheWholeToAnEqualPipeline) {
  const auto [placement, lower_bound] = search(chain({1, 1}, 2), {});
  EXPECT_THAT(placement.groups, ElementsAre(testing::SizeIs(2)));
  EXPECT_EQ(lower_bound, 1);
}

TEST(Search, ReplicatesAStageBetweenTwoThatShareADevice) {
  CostTable table = chain({1, kUnlimited, 1}, 1);
  table.pools.push_back(
      {.kind = "cuda", .ids = {0, 1, 2, 3}, .timings = {{.times = {kUnlimited, 20, kUnlimited}}}});
  const Placement placement = search(table, {}).placement;
  EXPECT_THAT(placement.group_of_stage, ElementsAre(0, 1, 0));
  EXPECT_EQ(estimate(table, placement).time_per_sample, 5);
}

TEST(Search, ItsBoundCoversStagesWithUnlikeReplicas) {
  CostTable table = chain({1, kUnlimited}, 1);
  for (const char* kind : {"cuda", "opencl"})
    table.pools.push_back({.kind = kind, .ids = {0}, .timings = {{.times = {kUnlimited, 10}}}});
  const Placement unlike{{{{0, 0}}, {{1, 0}, {2, 0}}}, {0, 1}, {0, 1}};
  EXPECT_LE(search(table, {}).lower_bound, estimate(table, unlike).time_per_sample);
}

TEST(CostFile, ASmallerBatchStandsInForAMissingOne) {
  CostTable table = chain({1, kUnlimited}, 1);
  table.pools.push_back({.kind = "cuda", .ids = {0}, .timings = {{1, 8, {kUnlimited, 2}}}});
  table = parse_cost_file(format_cost_file(table)).table;
  EXPECT_EQ(estimate(table, search(table, {}).placement).latency, 8 * 3);
}

TEST(Search, SaysWhatIsMissing) {
  CostTable table = chain({1, 1, 1}, 2);
  for (CostGraph::Node& node : table.graph.nodes) node.weight_bytes = 0x1p30;
  EXPECT_THAT([&] { search(table, {.max_latency = 2}); }, fails_with("within 2 s: the least found is 3 s"));
  table.pools[0].memory = 0x1p30;
  EXPECT_THAT([&] { search(table, {}); },
              fails_with("needs 3.0 GiB and the devices have 2.0 GiB, so at least 1.0 GiB"));
  table.pools[0].memory = 1.5 * 0x1p30;
  EXPECT_THAT([&] { search(table, {}); }, fails_with("with 512.0 MiB more on each device"));
  table.pools[0].timings[0].times[1] = kUnlimited;
  EXPECT_THAT([&] { search(table, {}); }, fails_with("none of the devices can run node 'n1'"));
  EXPECT_THAT([] { require_memory(3 << 20, 1 << 20); }, fails_with("2.0 MiB of memory is missing"));
}

TEST(Search, AssignsWideReplicasFirstSoThatTheyStayAligned) {
  CostTable table = chain({1, 1}, 4);
  table.pools[0].timings.push_back({2, 1, {1, 1}});
  const Placement placement{{{{0, 0}}, {{0, 1}}}, {0, 1}, {0, 1}};
  EXPECT_THAT(assign_ids(table, placement), ElementsAre(ReplicaIds{{2}}, ReplicaIds{{0, 1}}));
}

TEST(CostFile, ReadsWhatItWroteAndSurvivesDamage) {
  CostTable table = chain({1, kUnlimited, 3}, 2);
  table.pools.push_back({"cuda", {0}, 100, 0.5, 0.25, {{1, 1, {1, 1, 1}}, {1, 4, {0.5, 0.5, 0.5}}}});
  table.pools[0].timings.push_back({1, 4, {1, 2, 3}});
  table.graph.nodes[0].group = table.graph.nodes[2].group = 7;
  const std::string text = format_cost_file(table);
  EXPECT_EQ(format_cost_file(parse_cost_file(text).table), text);
  std::mt19937 random(1);
  int planned = 0;
  for (int round = 0; round < 600; ++round) {
    std::string damaged = text;
    const std::size_t digit = damaged.find_first_of("0123456789", random() % damaged.size());
    if (digit != std::string::npos) damaged[digit] = static_cast<char>('0' + (random() % 10));
    try {
      const CostTable read = parse_cost_file(round % 2 == 0 ? damaged : mutate(damaged, random)).table;
      const auto [placement, lower_bound] = search(read, {});
      EXPECT_LE(lower_bound, estimate(read, placement).time_per_sample);
      ++planned;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::kInvalid) << error.what();
    }
  }
  EXPECT_GT(planned, 100);
}

TEST(CutPoints, AreThoseThatOneTensorDescribes) {
  const std::vector<double> times(6, 1);
  CostGraph graph = chain(times, 1).graph;
  graph.values[0].consumers = {1, 2};  // nodes 1 and 2 are parallel branches
  graph.values[1].consumers = {3};
  graph.values[4].fused = true;
  std::vector<std::string> tensors;
  for (const CutPoint& point : good_cut_points(graph, times)) tensors.push_back(point.tensor);
  EXPECT_THAT(tensors, ElementsAre("t0", "t1", "t3"));
}

}  // namespace
}  // namespace sluice::test
