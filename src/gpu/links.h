#pragma once

#include "gpu/gpu.h"

namespace sluice::gpu {

std::string name_of(LinkKind kind);  // "peer" or "nccl"

struct ProvenLink {
  std::unique_ptr<Link> link;
  LinkKind kind = LinkKind::kPeer;
  std::string passed_over;  // why an earlier kind was not taken
};

// A link that has carried a test pattern whole. Without a kind it is a peer copy if that works, and otherwise
// NCCL. Throws with the reason for each kind that was tried.
ProvenLink open_link(const std::shared_ptr<Gpu>& from, const std::shared_ptr<Gpu>& to,
                     std::optional<LinkKind> kind, std::chrono::milliseconds timeout);

struct CopyCost {
  double seconds_per_copy = 0;
  double seconds_per_byte = 0;
};

// The cost of a copy between the host and a GPU: the mean of both directions, timed by events.
CopyCost measure_host_copies(const std::shared_ptr<Gpu>& gpu);
CopyCost measure_link(const std::shared_ptr<Gpu>& from, const std::shared_ptr<Gpu>& to, Link& link);

}  // namespace sluice::gpu
