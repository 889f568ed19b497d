#pragma once

#include "partitioner/baseline.h"

// Timing on a GPU what need not fit on it all at once.
namespace sluice {

// The least seconds of each of these stages, alone on the GPU, by its events. kUnlimited for one that cannot
// run there.
std::vector<double> time_stages_on_gpu(const Baseline& baseline, const Pipeline& pipeline,
                                       const std::vector<std::size_t>& stages,
                                       const std::vector<NamedTensor>& inputs, const Device& gpu);

// For an engine that cannot time single nodes on a GPU. The model is timed in a few pieces, and the nodes of
// each share its time as they do on a CPU, where `on_cpu` comes from.
std::vector<double> time_nodes_in_pieces(const Baseline& baseline, const Cutter& cutter,
                                         const Measurement& on_cpu, const std::vector<NamedTensor>& inputs,
                                         const Device& gpu);

// Sends one request at a time for a moment, and gives the history.
History pass_one_by_one(const Pipeline& pipeline, const std::vector<Tensor>& inputs);

double least_seconds(const History::Stage& stage);

}  // namespace sluice
