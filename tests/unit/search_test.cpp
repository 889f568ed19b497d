#include "partitioner/search.h"

#include <limits>
#include <random>

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

CostGraph chain(const std::vector<double>& seconds) {
  CostGraph graph;
  for (std::size_t node = 0; node < seconds.size(); ++node) {
    graph.nodes.push_back({"Op", seconds[node]});
    if (node > 0) {
      graph.values.push_back(
          {.name = fmt::format("t{}", node - 1), .producer = node - 1, .consumers = {node}});
    }
  }
  return graph;
}

// From the definition, with none of the search's running sums.
double slowest_stage(const CostGraph& graph, const Assignment& assignment, const std::vector<double>& cores) {
  std::vector<double> loads(cores.size());
  for (std::size_t node = 0; node < assignment.size(); ++node) {
    loads[assignment[node]] += graph.nodes[node].seconds;
  }
  for (const CostGraph::Value& value : graph.values) {
    const double cost = hand_off_seconds({.bytes = static_cast<std::int64_t>(value.bytes), .tensors = 1});
    for (std::size_t stage = assignment[value.producer]; stage < assignment[value.consumers.back()];
         ++stage) {
      loads[stage] += cost;
      loads[stage + 1] += cost;
    }
  }
  std::ranges::transform(loads, cores, loads.begin(), std::divides());
  return std::ranges::max(loads);
}

double brute_force(const CostGraph& graph, const std::vector<double>& cores) {
  double best = std::numeric_limits<double>::infinity();
  for (unsigned cuts = 0; cuts < 1U << (graph.nodes.size() - 1); ++cuts) {
    Assignment assignment{0};
    while (assignment.size() < graph.nodes.size()) {
      assignment.push_back(assignment.back() + ((cuts >> (assignment.size() - 1)) & 1U));
    }
    if (assignment.back() + 1 == cores.size()) best = std::min(best, slowest_stage(graph, assignment, cores));
  }
  return best;
}

TEST(Search, EqualsBruteForceOnRandomGraphs) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<double> seconds(1 + (random() % 10));
    std::ranges::generate(seconds, [&] { return static_cast<double>(random() % 100) * 1e-5; });
    CostGraph graph = chain(seconds);
    for (CostGraph::Value& value : graph.values) {
      value.bytes = random() % 10'000'000;
      value.consumers = {value.producer + 1 + (random() % (seconds.size() - value.producer - 1))};
    }
    std::vector<double> cores(1 + (random() % seconds.size()));
    std::ranges::generate(cores, [&] { return static_cast<double>(1 + (random() % 4)) / 2; });

    const Split split = balance(graph, cores);
    EXPECT_NEAR(split.seconds_per_request, brute_force(graph, cores), 1e-12);
    EXPECT_NEAR(split.seconds_per_request, slowest_stage(graph, split.assignment, cores), 1e-12);
  }
}

TEST(Search, CutsThroughAFusionOnlyWhenItMust) {
  CostGraph graph = chain({1, 2, 2, 2});
  graph.values[1].fused = true;
  EXPECT_EQ(balance(graph, {1, 1}).assignment, (Assignment{0, 0, 0, 1}));
  EXPECT_EQ(balance(graph, {1, 1, 1, 1}).assignment, (Assignment{0, 1, 2, 3}));
  EXPECT_THAT([&] { balance(graph, std::vector(5, 1.0)); }, fails_with("cannot be cut into 5 stages"));
}

TEST(CutPoints, AreThoseThatOneTensorDescribes) {
  CostGraph graph = chain({1, 1, 1, 1, 1, 1});
  graph.values[0].consumers = {1, 2};  // nodes 1 and 2 are parallel branches
  graph.values[1].consumers = {3};
  graph.values[4].fused = true;
  std::vector<std::string> tensors;
  for (const CutPoint& point : good_cut_points(graph)) tensors.push_back(point.tensor);
  EXPECT_THAT(tensors, testing::ElementsAre("t0", "t1", "t3"));
}

}  // namespace
}  // namespace sluice::test
