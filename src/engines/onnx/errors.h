#pragma once

#include <onnxruntime_cxx_api.h>

#include "core/error.h"

namespace sluice {

// ONNX Runtime's message on one line, without the source files and C++ signatures that it cites.
Error translate(const Ort::Exception& exception);

}  // namespace sluice
