#pragma once

#include <cstdint>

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

}  // namespace sluice
