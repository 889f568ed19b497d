#pragma once

#include "partitioner/baseline.h"

// GPU timing for models that may not fit on the GPU all at once.
namespace sluice {

// The shortest run of each of `stages`, alone on the GPU, in seconds. kUnlimited if it cannot run there.
std::vector<double> time_stages_on_gpu(const Baseline& baseline, const Pipeline& pipeline,
                                       const std::vector<std::size_t>& stages,
                                       const std::vector<NamedTensor>& inputs, const Device& gpu);

// Estimates node times for an engine that cannot time single nodes on a GPU. It times the model in a few
// pieces, and divides each piece's time among its nodes in the proportions of `on_cpu`.
std::vector<double> time_nodes_in_pieces(const Baseline& baseline, const Cutter& cutter,
                                         const Measurement& on_cpu, const std::vector<NamedTensor>& inputs,
                                         const Device& gpu);

// Sends one request at a time for a moment, and gives the history.
History pass_one_by_one(const Pipeline& pipeline, const std::vector<Tensor>& inputs);

double least_seconds(const History::Stage& stage);

}  // namespace sluice
