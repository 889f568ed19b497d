#pragma once

#include <algorithm>
#include <filesystem>

#include "base/clock.h"
#include "platform/machine.h"

namespace sluice {

// In PEM. The certificate may be a chain.
struct TlsFiles {
  std::filesystem::path certificate;
  std::filesystem::path key;

  bool operator==(const TlsFiles&) const = default;
};

// Requests and replies may hold three times this, which must leave room for the models.
inline std::size_t default_bytes_in_flight(std::size_t max_body) {
  return std::min<std::size_t>(std::max(std::size_t{1} << 30U, 4 * max_body), usable_memory_bytes() / 4);
}

// What both protocols enforce.
struct ServerLimits {
  std::size_t max_body = std::size_t{256} << 20U;
  std::size_t max_bytes_in_flight = default_bytes_in_flight(max_body);
  std::size_t max_connections = 4096;  // for each protocol
  Clock::duration client_timeout = std::chrono::seconds(60);

  bool operator==(const ServerLimits&) const = default;
};

}  // namespace sluice
