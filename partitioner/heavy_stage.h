#pragma once

#include "partitioner/plan.h"
#include "source/source.h"

namespace sluice {

// One stage of a pipeline that is to be cut, as a model on its own.
struct StageToCut {
  std::size_t index = 0;
  Source source;
  PartitionOptions options;  // with its share of the stages or its cuts, and the sample as it reaches it
};

// The stages that the options' cuts name as STAGE.TENSOR, latest first. Any other cut, or a number of stages,
// is for the slowest of those that can be cut.
std::vector<StageToCut> stages_to_cut(const Source& source, const PartitionOptions& options);

}  // namespace sluice
