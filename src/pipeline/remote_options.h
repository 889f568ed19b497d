#pragma once

#include <string>

#include "base/clock.h"
#include "base/environment.h"
#include "base/text.h"

namespace sluice {

// How a pipeline talks to the hosts of its remote stages. It is never written to a bundle.
struct RemoteOptions {
  static constexpr std::size_t kMostInFlight = 1024;

  std::string token{trim(environment_variable("SLUICE_REMOTE_TOKEN"))};
  std::string trusted_certificates;                   // in PEM; empty for the system's
  Clock::duration timeout = std::chrono::seconds(3);  // a host that is silent for this long is lost
  bool plaintext_token = environment_variable("SLUICE_PLAINTEXT_TOKEN") == "1";  // even to other hosts
  std::size_t in_flight = 8;                                                     // for each address
};

}  // namespace sluice
