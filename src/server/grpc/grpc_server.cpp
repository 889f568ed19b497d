#include "server/grpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>

#include <ranges>
#include <unordered_map>

#include "base/background_thread.h"
#include "base/log.h"
#include "base/mutex.h"
#include "platform/machine.h"
#include "protocol/grpc_support.h"
#include "server/grpc/call.h"
#include "server/grpc/link_call.h"

namespace sluice {
namespace {

constexpr unsigned kCertificateCheckSeconds = 5;
constexpr int kMostCallsOnAConnection = 1024;
constexpr std::size_t kMostCalls = 8192;  // each takes about 20 KiB
constexpr std::chrono::milliseconds kWatchPeriod{50};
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
  // A last resort: as gRPC nears its quota it turns every client away, so our own limits must come first.
  constexpr std::size_t kForItsOwnUse = std::size_t{512} << 20U;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize((2 * limits.max_bytes_in_flight) + kForItsOwnUse));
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
    watcher_.start("grpc-watch", [this] { watch(); });
  }

  void serve(Listener& listener) override {
    hand_to_grpc(this);
    const auto accept = [this](Descriptor socket, const std::shared_ptr<Client>& client) {
      if (!peers_.add(client)) return;
      if (const absl::Status status = intake_->AcceptConnectedFd(socket.release()); !status.ok()) {
        log::warning("gRPC cannot take a connection: {}", status.ToString());
      }
    };
    listener.start(service_.limits().max_connections,
                   {accept, [this](const Descriptor&) { ++service_.refused_connections; }});
  }

  void tick() override {
    peers_.forget_closed();
    if (!peers_.all().empty()) {  // or their pings would add up, and later pass for a message
      const Lock lock(calls_mutex_);
      has_news_ = counts_all_ = true;
      stirred_.notify_one();
    }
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
    const auto on_done = [this](ServerCall& done) {
      const Lock lock(calls_mutex_);
      calls_.erase(&done);
      if (calls_.empty()) all_done_.notify_all();
    };
    const std::shared_ptr<GrpcPeer> peer = peers_.find(context->peer());
    std::shared_ptr<ServerCall> call;
    if (context->method() == kLinkMethod) {
      call = std::make_shared<LinkCall>(*context, peer, service_, links_, on_done);
    } else {
      call = std::make_shared<GrpcCall>(*context, peer, service_, replies_, on_done);
    }
    bool is_crowded = false;
    {
      const Lock lock(calls_mutex_);
      calls_[call.get()] = call;
      if (!std::exchange(has_news_, true)) stirred_.notify_one();
      is_crowded = calls_.size() > kMostCalls && calls_.size() % (kMostCalls / 16) == 1;
    }
    if (is_crowded) end_idlest_calls();
    call->begin();
    return call.get();
  }

  // Idle calls make way, first those of the connection that has the most, and of those the oldest.
  void end_idlest_calls() {
    std::map<const GrpcPeer*, std::multimap<Clock::time_point, std::shared_ptr<ServerCall>>> by_peer;
    for (const auto& call : calls()) {
      if (const Clock::time_point since = call->reading_since(); since != kNever)
        by_peer[&call->peer()].emplace(since, call);
    }
    std::multimap<std::size_t, ServerCall*, std::greater<>> by_rank;
    for (const auto& [peer, idle] : by_peer) {
      std::size_t rank = idle.size();
      for (const auto& [since, call] : idle) by_rank.emplace(rank--, call.get());
    }
    const Error why(ErrorCode::kUnavailable, "the call was idle, and others need its place; start another");
    const std::size_t kept = kMostCalls * 3 / 4;
    for (ServerCall* call :
         by_rank | std::views::values | std::views::take(std::max(by_rank.size(), kept) - kept))
      call->end_if_idle(why);
  }

  // Returns whether there is more to watch.
  bool count_arrivals(bool of_all) {
    std::map<GrpcPeer*, std::vector<std::shared_ptr<ServerCall>>> by_peer;
    const std::vector<std::shared_ptr<GrpcPeer>> peers = peers_.all();
    for (const auto& peer : peers) {
      if (of_all || peer->needs_counting()) by_peer[peer.get()];
    }
    for (const auto& call : calls()) by_peer[&call->peer()].push_back(call);
    const auto is_reading = [](const auto& call) { return call->reading_since() != kNever; };
    for (const auto& [peer, own] : by_peer) {
      try {
        peer->count_arrivals(std::ranges::any_of(own, is_reading));
        if (peer->is_in_a_message() &&
            peer->client()->stalled_for(Clock::now()) > service_.limits().client_timeout)
          fail(ErrorCode::kCancelled, "a message has stalled for longer than the daemon's client_timeout");
      } catch (const Error& error) {
        for (const auto& call : own) call->end_if_idle(error);
        if (std::ranges::any_of(own, is_reading)) peer->client()->hang_up();
        peer->count_arrivals(false);
      }
    }
    return std::ranges::any_of(by_peer, [](const auto& each) { return !each.second.empty(); });
  }

  // It sleeps while there are no calls.
  void watch() {
    const Lock lock(calls_mutex_);
    while (!watcher_.is_stopping()) {
      if (!has_news_) {
        stirred_.wait(calls_mutex_);
        continue;
      }
      const Clock::time_point due = Clock::now() + kWatchPeriod;
      while (!watcher_.is_stopping() && stirred_.wait_until(calls_mutex_, due)) continue;
      has_news_ = false;
      const bool of_all = std::exchange(counts_all_, false);
      bool has_more = false;
      {
        const Unlock unlocked(calls_mutex_);
        has_more = count_arrivals(of_all);
      }
      has_news_ |= has_more;
    }
  }

  std::vector<std::shared_ptr<ServerCall>> calls() {
    const Lock lock(calls_mutex_);
    std::vector<std::shared_ptr<ServerCall>> all;
    for (const auto& [address, call] : calls_) all.push_back(call);
    return all;
  }

  Service& service_;
  GrpcPeers peers_{service_.arrivals()};
  LinkDirectory links_;
  Mutex calls_mutex_;
  Condition stirred_;
  bool has_news_ SLUICE_GUARDED_BY(calls_mutex_) = false;
  bool counts_all_ SLUICE_GUARDED_BY(calls_mutex_) = false;
  Condition all_done_;
  std::unordered_map<const ServerCall*, std::shared_ptr<ServerCall>> calls_ SLUICE_GUARDED_BY(calls_mutex_);
  Mutex health_mutex_;
  std::map<std::string, bool> health_ SLUICE_GUARDED_BY(health_mutex_);
  WorkQueue replies_{"grpc-reply", std::clamp<std::size_t>(usable_cpus().size() / 4, 1, 8)};
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> intake_;
  BackgroundThread watcher_{calls_mutex_, stirred_};  // last, as it uses the rest
};

}  // namespace

std::unique_ptr<GrpcServer> GrpcServer::start(Service& service, const std::optional<TlsFiles>& tls) {
  return std::make_unique<RunningGrpcServer>(service, tls);
}

}  // namespace sluice
