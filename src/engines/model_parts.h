#pragma once

#include "pipeline/pipeline.h"

namespace sluice {

// A model as consecutive parts, each of which can get its own engine and precision.
class ModelParts {
 public:
  virtual ~ModelParts() = default;

  virtual std::size_t size() const = 0;

  // Why the engine that divided the model must not compute this part. Empty if it may.
  virtual const std::string& refusal(std::size_t part) const = 0;

  // Makes two or more stages without devices. `stage_of_part` starts at 0, and rises by 1 at each cut.
  virtual Pipeline join(const std::vector<std::size_t>& stage_of_part) const = 0;
};

}  // namespace sluice
