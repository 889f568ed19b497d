#pragma once

#include <map>

#include "pipeline/pipeline.h"
#include "scheduler/batcher.h"

namespace sluice {

// What the user said about a typical request.
struct SampleHints {
  std::map<std::string, Shape> shapes;
  std::vector<NamedTensor> tensors;

  bool empty() const { return shapes.empty() && tensors.empty(); }
  // These, or if there are none, the sample that the pipeline's bundle keeps.
  SampleHints or_stored(const Pipeline& pipeline) const;
};

// No made-up request runs. That says nothing against the devices or the model, which may well run on real
// requests.
class NoSample : public Error {
 public:
  using Error::Error;
};

// A request that the pipeline runs, and its answer.
struct Sample {
  std::vector<NamedTensor> inputs;
  std::vector<Tensor> outputs;
};

// Completes the hints with seeded values, trying a few common sizes for dynamic dimensions until `running`,
// which runs `pipeline`, accepts the request.
Sample find_sample(const Pipeline& pipeline, const SampleHints& hints, Batcher& running);

std::string describe_shapes(const std::vector<NamedTensor>& tensors);  // "ids [1, 128], mask [1, 128]"

}  // namespace sluice
