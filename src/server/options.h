#pragma once

#include <filesystem>

#include "base/clock.h"

namespace sluice {

// In PEM. The certificate may be a chain.
struct TlsFiles {
  std::filesystem::path certificate;
  std::filesystem::path key;

  bool operator==(const TlsFiles&) const = default;
};

// What both protocols enforce.
struct ServerLimits {
  std::size_t max_body = std::size_t{256} << 20U;
  std::size_t max_bytes_in_flight = std::size_t{1} << 30U;
  std::size_t max_connections = 4096;  // for each protocol
  Clock::duration client_timeout = std::chrono::seconds(60);

  bool operator==(const ServerLimits&) const = default;
};

}  // namespace sluice
