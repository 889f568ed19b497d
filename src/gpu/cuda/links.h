#pragma once

#include "gpu/cuda/context.h"

namespace sluice::gpu::cuda {

// Throws unless each device can reach the other's memory, as the copy would then pass through the host.
std::unique_ptr<Link> make_peer_link(CudaContext& from, CudaContext& to);

// Only in a module that was built with NCCL's header.
std::unique_ptr<Link> make_nccl_link(CudaContext& from, CudaContext& to, std::chrono::milliseconds timeout);

}  // namespace sluice::gpu::cuda
