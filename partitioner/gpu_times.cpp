#include "partitioner/gpu_times.h"

#include <algorithm>
#include <numeric>

#include "engines/registry.h"
#include "gpu/stage/devices.h"
#include "partitioner/search/cost_table.h"
#include "pipeline/resolve.h"
#include "profiler/crossings.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

constexpr std::size_t kLeastPasses = 3;
constexpr std::size_t kMostPasses = 50;
constexpr std::chrono::milliseconds kPassingTime{700};
constexpr double kPieces = 6;

// Makes pieces of about equal CPU time. A fusion is cut only to keep a piece's weights within `room`.
Assignment divide_into_pieces(const Measurement& on_cpu, double room) {
  const CostGraph& graph = on_cpu.graph;
  std::vector<std::size_t> fused_until(graph.nodes.size());
  for (const CostGraph::Value& value : graph.values) {
    if (value.fused)
      fused_until[value.producer] = std::max(fused_until[value.producer], value.consumers.back());
  }
  const double share = std::reduce(on_cpu.seconds.begin(), on_cpu.seconds.end()) / kPieces;
  Assignment piece_of;
  std::size_t piece = 0;
  std::size_t joined_until = 0;
  double seconds = 0;
  double bytes = 0;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    const double weights = graph.nodes[node].weight_bytes;
    if (node > 0 && ((seconds >= share && node > joined_until) || (weights > 0 && bytes + weights > room))) {
      ++piece;
      seconds = bytes = 0;
    }
    piece_of.push_back(piece);
    seconds += on_cpu.seconds[node];
    bytes += weights;
    joined_until = std::max(joined_until, fused_until[node]);
  }
  return piece_of;
}

}  // namespace

History pass_one_by_one(const Pipeline& pipeline, const std::vector<Tensor>& inputs) {
  const auto running = launch(pipeline);
  const Clock::time_point deadline = Clock::now() + kPassingTime;
  for (std::size_t pass = 0; pass < kLeastPasses || (pass < kMostPasses && Clock::now() < deadline); ++pass)
    running->run(inputs);
  return running->runner().history();
}

double least_seconds(const History::Stage& stage) {
  double least = kUnlimited;
  for (const Run& run : stage.replicas.front().runs)
    least = std::min(least, seconds_of(run.ended - run.began));
  return least;
}

std::vector<double> time_stages_on_gpu(const Baseline& baseline, const Pipeline& pipeline,
                                       const std::vector<std::size_t>& stages,
                                       const std::vector<NamedTensor>& inputs, const Device& gpu) {
  const auto kept_open = open_gpu(gpu);
  const std::map<Port, Tensor> crossings = capture_crossings(baseline.on_cpus(pipeline, baseline.core()),
                                                             arrange_inputs(pipeline.signature, inputs));
  std::vector<double> seconds;
  for (const std::size_t index : stages) {
    const Stage& stage = pipeline.stages[index];
    seconds.push_back(kUnlimited);
    if (!runs_on(*stage.model, gpu) || stage.model->weight_bytes() > free_bytes_of(gpu)) continue;
    Pipeline alone = single_stage(stage.model, stage.where);
    alone.stages.front().devices = {gpu};
    alone.stages.front().compute = stage.compute;
    baseline.pass_settings_to(alone);
    std::vector<Tensor> own(alone.signature.inputs.size());
    for (const auto& [input, source] : stage.bindings) own[input] = crossings.at(source);
    seconds.back() = least_seconds(pass_one_by_one(alone, own).stages.front());
  }
  return seconds;
}

std::vector<double> time_nodes_in_pieces(const Baseline& baseline, const Cutter& cutter,
                                         const Measurement& on_cpu, const std::vector<NamedTensor>& inputs,
                                         const Device& gpu) {
  constexpr double kLeastWeight = 1e-9;
  if (on_cpu.graph.nodes.empty()) return {};
  const Assignment piece_of = divide_into_pieces(on_cpu, static_cast<double>(free_bytes_of(gpu)) / 2);
  std::vector<std::size_t> pieces(piece_of.back() + 1);
  std::iota(pieces.begin(), pieces.end(), 0);
  const std::vector<double> on_gpu = time_stages_on_gpu(
      baseline, pieces.size() > 1 ? cutter.cut(piece_of) : baseline.pipeline(), pieces, inputs, gpu);
  std::vector<double> sums(pieces.size());
  for (std::size_t node = 0; node < piece_of.size(); ++node)
    sums[piece_of[node]] += on_cpu.seconds[node] + kLeastWeight;
  std::vector<double> seconds = on_cpu.seconds;
  for (std::size_t node = 0; node < piece_of.size(); ++node) {
    // A piece that is too large keeps its times, so that a search says how much memory is missing.
    if (const std::size_t piece = piece_of[node]; on_gpu[piece] != kUnlimited)
      seconds[node] = on_gpu[piece] * (seconds[node] + kLeastWeight) / sums[piece];
  }
  return seconds;
}

}  // namespace sluice
