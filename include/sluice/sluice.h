// The Sluice library. Include this header alone; docs/library.md is the guide.
#pragma once

#include "sluice/v1/pipeline.h"
#include "sluice/v1/tensor.h"

namespace sluice {
using namespace v1;
}
