#pragma once

#include "deployment/model_config.h"
#include "server/listener.h"
#include "server/options.h"

namespace sluice {

// What only a restart can change.
struct ServerConfig {
  std::optional<ListenAddress> http = ListenAddress{.port = 8000};  // absent for `off`
  std::optional<ListenAddress> grpc = ListenAddress{.port = 8001};
  bool grpc_was_chosen = false;
  std::filesystem::path control;  // a Unix socket, if not empty
  std::optional<TlsFiles> tls;
  ServerLimits limits;
  Clock::duration drain_timeout = std::chrono::seconds(30);
  std::filesystem::path cache = default_cache_folder();  // empty for `off`

  static std::filesystem::path default_cache_folder();
  bool operator==(const ServerConfig&) const = default;
};

// One entry under `models`.
struct ServedModel {
  std::string name;
  std::vector<ModelConfig> versions;
};

struct DaemonConfig {
  ServerConfig server;
  Access access;
  std::vector<ServedModel> models;
};

// Reads an address, or "off".
std::optional<ListenAddress> parse_endpoint(std::string_view text);

// Whether this is a YAML file with a daemon file's keys.
bool is_daemon_file(const std::filesystem::path& file);

// Checks the file itself and its keys and tokens, but does not open the models.
DaemonConfig read_daemon_file(const std::filesystem::path& file);

}  // namespace sluice
