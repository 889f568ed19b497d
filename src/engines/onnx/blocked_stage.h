#pragma once

#include <map>
#include <memory>

#include "core/stage_model.h"

namespace sluice {

// An ONNX stage on its way to exchanging images with its neighbours in ONNX Runtime's channel-blocked
// layout (NCHWc), which depends on the CPU and so is never stored.
//
// The engine assumes that a model's inputs and outputs are plain. Between stages that costs two reorders,
// and a plain skip connection keeps every later residual Add from fusing. So a throwaway convolution stands
// in for the producer while the engine optimises the stage, and is then cut away.
class BlockedStage {
 public:
  struct Output {
    std::size_t index = 0;  // in the original signature
    bool blocked = false;
    auto operator<=>(const Output&) const = default;
  };

  // `offers` maps the inputs that could arrive blocked to their channel counts. Gives null if the stage is
  // not ONNX, or could neither take nor make a blocked tensor.
  static std::unique_ptr<BlockedStage> prepare(const StageModel& stage,
                                               const std::map<std::size_t, std::int64_t>& offers);

  virtual ~BlockedStage() = default;

  // If so, the input must now be blocked.
  virtual bool takes_blocked(std::size_t input) const = 0;

  // The channel count of an output that can be had blocked.
  virtual std::optional<std::int64_t> offer(std::size_t output) const = 0;

  // A stage with these outputs, and the original's inputs in their order.
  virtual std::shared_ptr<const StageModel> finish(const std::vector<Output>& outputs) const = 0;
};

}  // namespace sluice
