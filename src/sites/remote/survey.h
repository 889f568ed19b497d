#pragma once

#include "pipeline/remote_options.h"
#include "platform/device.h"

namespace sluice::remote {

// What a Sluice host says of itself, and how the link to it performs.
struct Survey {
  std::string report;     // in JSON
  Clock::duration delay;  // one way
  double bytes_per_second = 0;
};

// Throws unless a Sluice answers at one of the device's addresses.
void require_sluice_at(const Device& device, const RemoteOptions& options);

// Takes about a second, for which it keeps the host's cores and its link busy.
Survey survey(const Device& device, const RemoteOptions& options);

}  // namespace sluice::remote
