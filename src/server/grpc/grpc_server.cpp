#include "server/grpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>

#include <unordered_map>

#include "core/log.h"
#include "core/machine.h"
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

}  // namespace

class GrpcServer::Implementation final : public grpc::CallbackGenericService {
 public:
  Implementation(Service& service, const std::optional<TlsFiles>& tls) : service_(service) {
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

  void serve(Listener& listener) {
    hand_to_grpc(this);
    const auto accept = [this](Descriptor socket, Caller::Origin /*as gRPC tells it for each call*/) {
      if (const absl::Status status = intake_->AcceptConnectedFd(socket.release()); !status.ok()) {
        log::warning("gRPC cannot take a connection: {}", status.ToString());
      }
    };
    listener.start(service_.limits().max_connections,
                   {accept, [this](const Descriptor&) { ++service_.refused_connections; }});
  }

  void tick() {
    for (const auto& call : calls())
      call->cancel_if_stalled_since(Clock::now() - service_.limits().client_timeout);

    // A health check names the whole server, its one service, or a model. It takes no token, so where one is
    // needed it tells nothing of models.
    const std::scoped_lock lock(health_mutex_);
    std::map<std::string, bool> health;
    for (const auto& [name, serving] : health_) health[name] = false;
    const bool open_to_all = !service_.access()->needs_token();
    for (const ModelSet::Entry& entry : service_.models().entries()) {
      if (open_to_all) health[entry.name] = !service_.stopping() && !entry.trouble();
    }
    health[""] = health["inference.GRPCInferenceService"] = !service_.stopping() && !service_.trouble();
    for (const auto& [name, serving] : health) {
      if (!health_.contains(name) || health_[name] != serving)
        server_->GetHealthCheckService()->SetServingStatus(name, serving);
    }
    health_ = std::move(health);
  }

  void stop() {
    tick();
    for (const auto& call : calls()) call->begin_draining();
    std::unique_lock lock(calls_mutex_);
    all_done_.wait(lock, [&] { return calls_.empty(); });
    lock.unlock();
    server_->Shutdown(std::chrono::system_clock::now() +
                      std::chrono::seconds(1));  // health watches never end
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    take_from_grpc(this);
    const auto call = std::make_shared<GrpcCall>(*context, service_, replies_, [this](GrpcCall& done) {
      const std::scoped_lock lock(calls_mutex_);
      calls_.erase(&done);
      if (calls_.empty()) all_done_.notify_all();
    });
    {
      const std::scoped_lock lock(calls_mutex_);
      calls_[call.get()] = call;
    }
    call->begin();
    return call.get();
  }

  std::vector<std::shared_ptr<GrpcCall>> calls() {
    const std::scoped_lock lock(calls_mutex_);
    std::vector<std::shared_ptr<GrpcCall>> all;
    for (const auto& [address, call] : calls_) all.push_back(call);
    return all;
  }

  Service& service_;
  std::mutex calls_mutex_;
  std::condition_variable all_done_;
  std::unordered_map<const GrpcCall*, std::shared_ptr<GrpcCall>> calls_;
  std::mutex health_mutex_;
  std::map<std::string, bool> health_;
  WorkQueue replies_{"grpc-reply", std::clamp<std::size_t>(usable_cpus().size() / 4, 1, 8)};
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> intake_;
};

GrpcServer::GrpcServer(Service& service, const std::optional<TlsFiles>& tls)
    : implementation_(std::make_unique<Implementation>(service, tls)) {}

GrpcServer::~GrpcServer() = default;

void GrpcServer::serve(Listener& listener) {
  implementation_->serve(listener);
}

void GrpcServer::tick() {
  implementation_->tick();
}

void GrpcServer::stop() {
  implementation_->stop();
}

}  // namespace sluice
