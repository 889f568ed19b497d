#pragma once

#include <cstdlib>

// Settings that NVIDIA's libraries take only from the environment. The user's own values stay. Changing the
// environment races with threads that read it, so a program calls these before it starts any.
// NOLINTBEGIN(concurrency-mt-unsafe)
namespace sluice::gpu::cuda {

// Links stay inside one process, yet NCCL would listen on an outside address and on a diagnostic port.
inline void keep_nccl_on_loopback() {
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_RAS_ENABLE", "0", 0);
}

// Streams that share a hardware queue wait for each other. CUDA makes 8 queues unless asked, and each replica
// has three streams.
inline void ask_for_all_hardware_queues() {
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
}

}  // namespace sluice::gpu::cuda
// NOLINTEND(concurrency-mt-unsafe)
