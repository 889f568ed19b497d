#pragma once

#include <onnxruntime_cxx_api.h>

#include "base/error.h"

namespace sluice {

// ONNX Runtime's message on one line, without the source files and C++ signatures that it cites.
Error translate(const Ort::Exception& exception);

// A request's fault, whether the engine reported it or a DivisionGuard caught it.
Error bad_division();

}  // namespace sluice
