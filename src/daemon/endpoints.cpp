#include "daemon/endpoints.h"

#include "base/log.h"
#include "daemon/systemd.h"

namespace sluice {

Endpoints::Endpoints(const ServerConfig& config) {
  for (auto& [name, socket] : systemd::take_sockets())
    (name == "grpc" ? grpc : http).emplace_back(std::move(socket));
  if (http.empty() && config.http) http.emplace_back(*config.http);
  try {
    if (grpc.empty() && config.grpc) grpc.emplace_back(*config.grpc);
  } catch (const Error& error) {
    do_without_grpc(config, error);
  }
  if (http.empty() && grpc.empty()) fail("both HTTP and gRPC are off; give one an address");
  if (!config.control.empty()) control.emplace_back(config.control);
}

void Endpoints::do_without_grpc(const ServerConfig& config, const Error& cause) {
  if (config.grpc_was_chosen || http.empty()) throw Error(cause);
  log::warning("serving without gRPC: {}", cause.what());
  grpc.clear();
}

void Endpoints::warn_if_exposed(const DaemonConfig& config) const {
  for (const auto* listeners : {&http, &grpc}) {
    for (const Listener& listener : *listeners) {
      if (listener.is_loopback()) continue;
      if (!config.access.needs_token()) {
        log::warning("anyone who reaches {} can run the models; `tokens` restricts that", listener.address());
      } else if (!config.server.tls) {
        log::warning("tokens reach {} unencrypted; `tls` protects them", listener.address());
      }
    }
  }
}

void Endpoints::stop() {
  for (auto* listeners : {&http, &grpc, &control}) {
    for (Listener& listener : *listeners) listener.stop();
  }
}

}  // namespace sluice
