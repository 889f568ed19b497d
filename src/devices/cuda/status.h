#pragma once

#include <cuda.h>

#include "devices/first_fault.h"

namespace sluice::gpu::cuda {

FirstFault& first_fault();

// Throws unless the call succeeded. An error that CUDA never clears is a fatal fault.
void check(CUresult result, const char* call);

// Any error is fatal here: without this call, nobody could tell when work under way lets go of its memory.
void check_ordering(CUresult result, const char* call);

}  // namespace sluice::gpu::cuda
