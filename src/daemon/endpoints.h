#pragma once

#include <list>

#include "daemon/config.h"

namespace sluice {

// The daemon's sockets. Those that systemd passes replace the addresses of their protocol.
struct Endpoints {
  explicit Endpoints(const ServerConfig& config);  // binds the sockets

  // Drops gRPC, or throws `cause` if the user chose gRPC's address or there is no HTTP to serve instead.
  void do_without_grpc(const ServerConfig& config, const Error& cause);

  // Warns of a way in from other hosts that has no token, or carries it in the clear.
  void warn_if_exposed(const DaemonConfig& config) const;

  void stop();

  std::list<Listener> http;
  std::list<Listener> grpc;
  std::list<Listener> control;
};

}  // namespace sluice
