#pragma once

#include <filesystem>
#include <string>

#include "base/clock.h"

namespace sluice {

// How `sluice status` and `sluice reload` reach a daemon.
struct DaemonClient {
  std::string url;  // "http://HOST:PORT", "https://HOST:PORT", "HOST:PORT" or "unix:PATH"
  std::string token;
  std::filesystem::path trusted_certificates;  // empty for the system's
  bool plaintext_token = false;                // it may go to another host without TLS

  // The body of a 200 reply. For any other, it throws the daemon's message.
  std::string call(std::string_view method, std::string_view path, Clock::duration timeout) const;
};

}  // namespace sluice
