#pragma once

#include "partitioner/candidate.h"
#include "profiler/load.h"

namespace sluice {

// A pipeline that is loaded, to be set against others.
struct Contender {
  explicit Contender(Pipeline given);

  Pipeline pipeline;
  std::unique_ptr<Batcher> running;
  Trial trial;  // the median one of its last race
};

// Throws unless the challenger gives the holder's answers, on these inputs and on others in turn.
// Gives the largest difference, as compare_values measures it.
double require_same_answers(Contender& holder, Contender& challenger, const std::vector<Tensor>& inputs);

// Runs the two under full load, in turns, until it is clear whether the challenger is at least `least_gain`
// times as fast. Gives the gain if so.
std::optional<double> race(Contender& holder, Contender& challenger, Load load, double least_gain);

}  // namespace sluice
