#pragma once

#include <cstdint>
#include <optional>

#include "formats/onnx/graph.h"

// Edits that let a graph take and give images in a native layout.
//
// The engine assumes that a model's inputs and outputs are plain. Between stages that costs two conversions,
// and a plain skip connection keeps every later residual Add from fusing. So while the engine optimises a
// stage, a stand-in for the producer makes each input look as it would in the uncut model.
namespace sluice {

// How ONNX Runtime holds an image between its CPU kernels, instead of the plain NCHW.
struct NativeLayout {
  enum class Kind : std::uint8_t {
    kBlocked,       // floats, in blocks of channels as wide as this CPU's vectors (NCHWc)
    kChannelsLast,  // quantised images (NHWC)
  };

  Kind kind = Kind::kBlocked;
  std::int64_t channels = 0;  // of a blocked image, without the padding
};

// Call this before optimising. The input keeps its position, but not its name.
void add_stand_in(onnx::GraphProto& graph, const std::string& input, NativeLayout layout);

// Makes the optimised graph take the input in that layout. Throws if the engine changed the stand-in.
void remove_stand_in(onnx::GraphProto& graph, const std::string& input, NativeLayout layout);

struct NativeTensor {
  std::string name;
  NativeLayout layout;
};

// What an optimised graph converts to make the plain `tensor`, if that is how it is made.
std::optional<NativeTensor> find_native_form(const GraphIndex& index, const std::string& tensor);

}  // namespace sluice
