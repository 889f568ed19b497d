#pragma once

#include "daemon/config.h"

namespace sluice {

// The models and the server, from loading to the last answer.
class Daemon {
 public:
  explicit Daemon(const DaemonConfig& config);  // takes the address and loads the models
  ~Daemon();                                    // answers the requests in flight first
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  void start() { server_.start(models_); }
  std::string http_address() const { return server_.address(); }

 private:
  HttpServer server_;  // first, so that it outlives the workers that call back into it
  ModelSet models_;
};

// Loads each model in turn as the daemon would, without choosing among arrangements, and throws what it
// would.
void check_models(const DaemonConfig& config);

}  // namespace sluice
