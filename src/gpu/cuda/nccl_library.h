#pragma once

#include <nccl.h>

namespace sluice::gpu::cuda {

// NCCL's entry points. It is loaded when a link first wants it, so that no other use of CUDA needs it.
struct NcclLibrary {
  // Throws if NCCL is not installed, or is too old. Any thread may call this.
  static const NcclLibrary& get();

  decltype(&ncclGetErrorString) error_string;
  decltype(&ncclGetUniqueId) unique_id;
  decltype(&ncclCommInitRankConfig) init_rank;
  decltype(&ncclCommGetAsyncError) async_error;
  decltype(&ncclCommAbort) abort;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) receive;
};

}  // namespace sluice::gpu::cuda
