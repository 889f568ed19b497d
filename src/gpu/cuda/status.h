#pragma once

#include <cuda.h>

#include "gpu/first_fault.h"

namespace sluice::gpu::cuda {

FirstFault& first_fault();

// Throws unless the call succeeded. An error that CUDA never clears is a fatal fault.
void check(CUresult result, const char* call);

// For calls that order work. Any error is fatal, as nobody could then tell when work lets go of its memory.
void check_ordering(CUresult result, const char* call);

}  // namespace sluice::gpu::cuda
