#include "server/grpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>

#include <unordered_map>

#include "base/log.h"
#include "base/mutex.h"
#include "platform/machine.h"
#include "protocol/grpc_support.h"
#include "server/grpc/call.h"

namespace sluice {
namespace {

constexpr unsigned kCertificateCheckSeconds = 5;
constexpr int kMostCallsOnAConnection = 1024;
constexpr int kKeepAliveMilliseconds = 10'000;  // the most often that a client may ping

std::shared_ptr<grpc::ServerCredentials> credentials_for(const std::optional<TlsFiles>& tls) {
  namespace experimental = grpc::experimental;
  if (!tls) return grpc::InsecureServerCredentials();
  auto options = experimental::TlsServerCredentialsOptions::Create(
      std::make_shared<experimental::FileWatcherCertificateProvider>(
          tls->key.string(), tls->certificate.string(), kCertificateCheckSeconds));
  if (!options.ok()) fail("cannot set up TLS for gRPC: {}", options.status().ToString());
  return experimental::TlsServerCredentials(*options);
}

int at_most_int(std::uint64_t value) {
  return static_cast<int>(std::min<std::uint64_t>(value, std::numeric_limits<int>::max()));
}

void apply_limits(grpc::ServerBuilder& builder, const ServerLimits& limits) {
  builder.SetMaxReceiveMessageSize(at_most_int(limits.max_body));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOnAConnection);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                             at_most_int(limits.client_timeout / std::chrono::milliseconds(1)));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kKeepAliveMilliseconds);
  // gRPC holds a message until all of it has come, before our own budget sees it.
  constexpr std::size_t kForItsOwnUse = std::size_t{64} << 20U;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(limits.max_bytes_in_flight + kForItsOwnUse));
}

class RunningGrpcServer final : public GrpcServer, public grpc::CallbackGenericService {
 public:
  RunningGrpcServer(Service& service, const std::optional<TlsFiles>& tls) : service_(service) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    apply_limits(builder, service.limits());
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);  // nothing serves its counts
    builder.RegisterCallbackGenericService(this);
    builder.experimental().AddPassiveListener(credentials_for(tls), intake_);
    server_ = builder.BuildAndStart();
    if (!server_) fail(ErrorCode::kInternal, "cannot start the gRPC server");
    tick();
  }

  void serve(Listener& listener) override {
    hand_to_grpc(this);
    const auto accept = [this](Descriptor socket, Caller::Origin /*as gRPC tells it for each call*/) {
      if (const absl::Status status = intake_->AcceptConnectedFd(socket.release()); !status.ok()) {
        log::warning("gRPC cannot take a connection: {}", status.ToString());
      }
    };
    listener.start(service_.limits().max_connections,
                   {accept, [this](const Descriptor&) { ++service_.refused_connections; }});
  }

  void tick() override {
    for (const auto& call : calls())
      call->cancel_if_stalled_since(Clock::now() - service_.limits().client_timeout);

    // A health check names the whole server, its one service, or a model. It takes no token, so where one is
    // needed it tells nothing of models.
    const Lock lock(health_mutex_);
    std::map<std::string, bool> health;
    for (const auto& [name, serving] : health_) health[name] = false;
    const bool open_to_all = !service_.access()->needs_token();
    for (const ModelSet::Entry& entry : service_.models().entries()) {
      if (open_to_all) health[entry.name] = !service_.stopping() && !entry.outage();
    }
    health[""] = health["inference.GRPCInferenceService"] = !service_.stopping() && !service_.outage();
    for (const auto& [name, serving] : health) {
      if (!health_.contains(name) || health_[name] != serving)
        server_->GetHealthCheckService()->SetServingStatus(name, serving);
    }
    health_ = std::move(health);
  }

  void stop() override {
    tick();
    for (const auto& call : calls()) call->begin_draining();
    {
      const Lock lock(calls_mutex_);
      while (!calls_.empty()) all_done_.wait(calls_mutex_);
    }
    // Health watches never end, so the shutdown needs a deadline.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    take_from_grpc(this);
    const auto call = std::make_shared<GrpcCall>(*context, service_, replies_, [this](GrpcCall& done) {
      const Lock lock(calls_mutex_);
      calls_.erase(&done);
      if (calls_.empty()) all_done_.notify_all();
    });
    {
      const Lock lock(calls_mutex_);
      calls_[call.get()] = call;
    }
    call->begin();
    return call.get();
  }

  std::vector<std::shared_ptr<GrpcCall>> calls() {
    const Lock lock(calls_mutex_);
    std::vector<std::shared_ptr<GrpcCall>> all;
    for (const auto& [address, call] : calls_) all.push_back(call);
    return all;
  }

  Service& service_;
  Mutex calls_mutex_;
  Condition all_done_;
  std::unordered_map<const GrpcCall*, std::shared_ptr<GrpcCall>> calls_ SLUICE_GUARDED_BY(calls_mutex_);
  Mutex health_mutex_;
  std::map<std::string, bool> health_ SLUICE_GUARDED_BY(health_mutex_);
  WorkQueue replies_{"grpc-reply", std::clamp<std::size_t>(usable_cpus().size() / 4, 1, 8)};
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> intake_;
};

}  // namespace

std::unique_ptr<GrpcServer> GrpcServer::start(Service& service, const std::optional<TlsFiles>& tls) {
  return std::make_unique<RunningGrpcServer>(service, tls);
}

}  // namespace sluice
