#pragma once

#include <map>
#include <memory>

#include "core/stage_model.h"
#include "engines/onnx/native_layout.h"

namespace sluice {

// An ONNX stage, optimised for this CPU, on its way to exchanging images with its neighbours in native
// layouts. The result depends on the CPU, and is never stored.
class LinkableStage {
 public:
  using Offers = std::map<std::size_t, NativeLayout>;  // by input

  struct Output {
    std::size_t index = 0;  // in the original signature
    bool native = false;
    bool operator==(const Output&) const = default;
  };

  // Null if the stage is not ONNX, or could neither take nor make a native layout.
  static std::unique_ptr<LinkableStage> prepare(const StageModel& stage, const Offers& offers);

  virtual ~LinkableStage() = default;

  // If so, the input must now arrive in the layout that was offered.
  virtual bool accepted(std::size_t input) const = 0;

  // The layout in which an output can be had without a conversion.
  virtual std::optional<NativeLayout> offer(std::size_t output) const = 0;

  // A stage with these outputs, and the original's inputs in their order.
  virtual std::shared_ptr<const StageModel> finish(const std::vector<Output>& outputs) const = 0;
};

}  // namespace sluice
