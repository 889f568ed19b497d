#pragma once

#include "base/text.h"
#include "daemon/endpoints.h"
#include "daemon/model_manager.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"

namespace sluice {

// The models and the servers, from loading to the last answer.
class Daemon final : public Repository {
 public:
  // Called at the start, and again for each reload or load.
  using ConfigReader = std::function<DaemonConfig()>;

  explicit Daemon(ConfigReader read_config);  // takes the addresses and loads the models
  ~Daemon() override;                         // stops, if that was not done
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  void start();

  // Answers the requests in flight. At the drain timeout it fails those that are left, and if even that does
  // not end them, it ends the process.
  void stop();

  const Endpoints& endpoints() const { return endpoints_; }
  std::vector<std::string> model_names() { return service_.models().names(); }

  void load(const std::string& model, ReplyHandler done) override;
  void unload(const std::string& model, ReplyHandler done) override;
  void reload(ReplyHandler done) override;
  void measure(ReplyHandler done) override;

 private:
  Daemon(DaemonConfig config, ConfigReader& read_config);

  // Makes the changes one after another, on a thread of their own.
  void change_later(std::function<std::string()> change, ReplyHandler done);
  std::string reload_now();
  void monitor(const std::stop_token& stop);
  void drain();
  std::string status_line();

  const ConfigReader read_config_;
  const ServerConfig config_;
  Service service_;
  Endpoints endpoints_;
  ModelManager manager_;
  HttpServer http_;
  std::unique_ptr<GrpcServer> grpc_;
  std::string measurement_;  // these two are for the thread of changes_
  Clock::time_point measured_at_;
  WorkQueue changes_{"reload"};
  std::jthread monitor_;
};

// Loads each model in turn as the daemon would, without choosing among arrangements, and throws what it
// would.
void check_models(const DaemonConfig& config);

}  // namespace sluice
