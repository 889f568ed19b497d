#include "sites/remote/host.h"

#include <algorithm>
#include <map>
#include <random>
#include <thread>

#include "base/log.h"
#include "base/mutex.h"
#include "base/thread.h"
#include "protocol/grpc_support.h"
#include "sites/remote/far_model.h"
#include "sites/remote/infer_messages.h"

namespace sluice::remote {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kIdleProbePeriod{1000};
constexpr milliseconds kBusyProbePeriod{250};  // with requests in flight, and first for a lost host
constexpr milliseconds kLongestBackOff{4000};
constexpr milliseconds kCancelCheckPeriod{20};

// A host that has said that it is stopping still answers what it has taken, but not for ever.
constexpr std::chrono::seconds kLongestFarewell{30};

// Whether the error is the host's fault, and not the request's.
bool is_outage(ErrorCode code) {
  return code == ErrorCode::kUnavailable || code == ErrorCode::kNotFound ||
         code == ErrorCode::kUnauthenticated || code == ErrorCode::kCancelled;
}

// Runs a stage at one address. One thread takes the replies. Another passes on cancellations and probes the
// host, since a paused or unplugged host closes no socket.
class HostExecutor final : public AsyncExecutor {
 public:
  HostExecutor(Device device, const SocketAddress& address, Contract contract, RemoteOptions options)
      : device_(std::move(device)),
        address_(address),
        name_(device_.name() +
              (is_numeric_host(host_of(device_.address().host_and_port)) ? "" : " at " + address.text())),
        contract_(std::move(contract)),
        options_(std::move(options)) {
    if (!device_.address().model.empty()) contract_.name = device_.address().model;
    const std::optional<Error> failure = probe();
    if (failure && failure->code() != ErrorCode::kUnavailable && failure->code() != ErrorCode::kDeadline)
      refusal_ = Error(ErrorCode::kInvalid, name_ + ": " + failure->what());
    reply_thread_ = std::thread([this] { take_replies(); });
    watch_thread_ = std::thread([this] { keep_watch(); });
    name_thread(reply_thread_.native_handle(), "remote-reply");
    name_thread(watch_thread_.native_handle(), "remote-watch");
  }

  ~HostExecutor() override {
    {
      const Lock lock(mutex_);
      ended_ = true;
      stirred_.notify_one();
    }
    watch_thread_.join();
    queue_.Shutdown();
    reply_thread_.join();
  }

  HostExecutor(const HostExecutor&) = delete;
  HostExecutor& operator=(const HostExecutor&) = delete;

  std::size_t depth() const override { return options_.in_flight; }
  bool available() const override { return available_.load(); }

  // Differences of less than a millisecond are mostly noise, and should not keep a host idle.
  Clock::duration expected_time() const override { return expected_time_.load() + milliseconds(1); }
  const std::optional<Error>& refusal() const { return refusal_; }

  std::string outage() const override {
    const Lock lock(mutex_);
    return name_ + ": " + outage_;
  }

  void watch(const std::function<void()>& changed) override {
    const Lock lock(mutex_);
    changed_ = changed;
  }

  void start(Call& call) override {
    try {
      const grpc::ByteBuffer request = buffer_of(encode_request(contract_, call.inputs, *call.context));
      auto flight = std::make_unique<Flight>(&call, Clock::now());
      const Lock lock(mutex_);
      if (!connection_) fail(ErrorCode::kUnavailable, "{}", outage_);
      flight->connection = connection_;
      flight->under_way = flights_.size() + 1;
      connection_->start(flight->exchange, "ModelInfer", request, call.context->deadline, queue_);
      if (flights_.empty()) stirred_.notify_one();
      flights_.emplace(&flight->exchange, std::move(flight));
    } catch (const std::exception& error) {
      call.finish(failed(as_error(error), Clock::now()));
    }
  }

 private:
  struct Flight {
    Call* call;
    Clock::time_point sent;
    std::size_t under_way = 1;  // with those that were sent before it
    std::shared_ptr<Connection> connection;
    Connection::Exchange exchange;
    std::optional<Error> given_up;  // why this side cancelled the call
  };

  // A client must not take the host's refusal of our token for one of its own.
  Outcome failed(const Error& error, Clock::time_point sent) const {
    const ErrorCode code = is_outage(error.code()) ? ErrorCode::kUnavailable : error.code();
    return {.error = Error(code, name_ + ": " + error.what()),
            .try_elsewhere = code == ErrorCode::kUnavailable || code == ErrorCode::kOverloaded,
            .began = sent,
            .ended = Clock::now()};
  }

  void take_replies() {
    bool ok = false;
    for (void* tag = nullptr; queue_.Next(&tag, &ok);) {
      std::unique_ptr<Flight> flight;
      {
        const Lock lock(mutex_);
        flight = std::move(flights_.extract(tag).mapped());
        if (flight->exchange.status.ok()) {
          last_reply_ = Clock::now();
          expect((last_reply_ - flight->sent) / flight->under_way);
        }
      }
      Call& call = *flight->call;
      Outcome outcome = outcome_of(*flight);
      flight.reset();
      call.finish(std::move(outcome));
    }
  }

  void expect(Clock::duration time) SLUICE_REQUIRES(mutex_) {
    expected_time_.store(std::max(Clock::duration(1), (3 * expected_time_.load() + time) / 4));
  }

  Outcome outcome_of(Flight& flight) {
    const grpc::Status& status = flight.exchange.status;
    if (!status.ok() && flight.given_up) return failed(*flight.given_up, flight.sent);
    try {
      // Triton says so of a full queue too. If the host is lost, a probe will tell.
      if (status.error_code() == grpc::UNAVAILABLE && flight.connection->is_up()) {
        const Lock lock(mutex_);
        is_suspect_ = true;
        stirred_.notify_one();
        return failed(error_of(status), flight.sent);
      }
      if (!status.ok()) throw flight.connection->explain(status);
      wire::InferResponse reply;
      parse_reply(flight.exchange.reply, reply);
      require_same_files(reply);
      decode_reply(reply, contract_, flight.call->outputs);
      return timed(reply, flight.sent);
    } catch (const std::exception& exception) {
      const Error error = as_error(exception);
      const Lock lock(mutex_);
      if (is_outage(error.code()) && flight.connection == connection_) lose_host(error.what());
      return failed(error, flight.sent);
    }
  }

  // The host may have been reloaded since it was probed.
  void require_same_files(const wire::InferResponse& reply) const {
    try {
      if (reply.parameters().contains(kLatencyKey)) require_checksum(contract_, reported_checksum(reply));
    } catch (const Error& error) {
      fail(ErrorCode::kUnavailable, "{}", error.what());
    }
  }

  // Transfer time is what the host does not account for, or a probe's round trip if it reports no times.
  Outcome timed(const wire::InferResponse& reply, Clock::time_point sent) const {
    const Clock::time_point now = Clock::now();
    const Clock::duration round_trip = now - sent;
    const Clock::duration there = std::clamp(
        reported_time(reply, kLatencyKey).value_or(round_trip - quickest_probe_.load()), {}, round_trip);
    const Clock::time_point ended = now - ((round_trip - there) / 2);
    return {.began = ended - std::min(there, reported_time(reply, kComputeKey).value_or(there)),
            .ended = ended,
            .transfer = round_trip - there};
  }

  milliseconds probe_period() const SLUICE_REQUIRES(mutex_) {
    if (!connection_) return flights_.empty() ? back_off_ : kBusyProbePeriod;
    if (is_suspect_) return kCancelCheckPeriod;
    return flights_.empty() ? kIdleProbePeriod : kBusyProbePeriod;
  }

  void keep_watch() {
    std::minstd_rand random(std::random_device{}());
    const Lock lock(mutex_);
    for (Clock::time_point probed = Clock::now(); !ended_;) {
      const Clock::time_point due = probed + probe_period();
      stirred_.wait_until(mutex_, flights_.empty() ? due : std::min(due, Clock::now() + kCancelCheckPeriod));
      for (const auto& [tag, flight] : flights_) {
        if (flight->call->context->stop.stop_requested())
          give_up(*flight, {ErrorCode::kDeadline, "nobody waits for the answer"});
      }
      if (ended_ || Clock::now() < due) continue;
      is_suspect_ = false;
      {
        const Unlock unlocked(mutex_);
        probe();
      }
      probed = Clock::now();
      // Jitter keeps many fronts from calling a host that returns all at once.
      back_off_ = connection_ ? kBusyProbePeriod
                              : std::min(2 * back_off_, kLongestBackOff) *
                                    std::uniform_int_distribution(75, 100)(random) / 100;
    }
  }

  // A host that was lost gets a new connection, and has its model checked again.
  std::optional<Error> probe() {
    const std::shared_ptr<Connection> current = [&] {
      const Lock lock(mutex_);
      return connection_;
    }();
    const auto connection =
        current ? current
                : std::make_shared<Connection>(device_.address(), address_, options_, contract_.checksum);
    const Clock::time_point began = Clock::now();
    try {
      if (!current) require_contract(*connection, contract_);
      const Clock::time_point asked = Clock::now();
      require_ready(*connection, contract_.name);
      quickest_probe_.store(current ? std::min(quickest_probe_.load(), Clock::now() - asked)
                                    : Clock::now() - asked);
      const Lock lock(mutex_);
      if (!current) {
        expected_time_.store(quickest_probe_.load());
        regain_host(connection);
      } else if (flights_.empty() && last_reply_ < began - kBusyProbePeriod) {
        expect(quickest_probe_.load());  // so that a host that was slow is tried again in time
        changed_();
      }
      return std::nullopt;
    } catch (const Error& error) {
      const Lock lock(mutex_);
      const bool silent = error.code() == ErrorCode::kDeadline;
      if (silent && last_reply_ > began) return std::nullopt;  // the probe only queued behind large tensors
      lose_host(error.what());
      for (const auto& [tag, flight] : flights_) {
        if (silent || Clock::now() > lost_at_ + kLongestFarewell)
          give_up(*flight, {ErrorCode::kUnavailable, error.what()});
      }
      return error;
    }
  }

  // The caller holds mutex_, which guards every flight in flights_.
  static void give_up(Flight& flight, const Error& reason) {
    if (flight.given_up) return;
    flight.given_up = reason;
    flight.exchange.context.TryCancel();
  }

  void lose_host(const std::string& reason) SLUICE_REQUIRES(mutex_) {
    outage_ = reason;
    if (!available_.exchange(false)) return;
    log::warning("lost {}: {}", name_, reason);
    connection_.reset();
    lost_at_ = Clock::now();
    stirred_.notify_one();
    changed_();
  }

  void regain_host(std::shared_ptr<Connection> connection) SLUICE_REQUIRES(mutex_) {
    if (!outage_.empty()) log::info("{} is serving", name_);
    connection_ = std::move(connection);
    available_.store(true);
    changed_();
  }

  const Device device_;
  const SocketAddress address_;
  const std::string name_;
  std::optional<Error> refusal_;
  Contract contract_;  // fixed once the threads run
  const RemoteOptions options_;
  grpc::CompletionQueue queue_;
  std::atomic<bool> available_ = false;
  std::atomic<Clock::duration> quickest_probe_{};
  std::atomic<Clock::duration> expected_time_{};

  mutable Mutex mutex_;
  Condition stirred_;
  std::shared_ptr<Connection> connection_ SLUICE_GUARDED_BY(mutex_);  // null while the host is lost
  std::map<const void*, std::unique_ptr<Flight>> flights_ SLUICE_GUARDED_BY(mutex_);
  std::string outage_ SLUICE_GUARDED_BY(mutex_);  // why the host was last lost
  Clock::time_point lost_at_ SLUICE_GUARDED_BY(mutex_);
  Clock::time_point last_reply_ SLUICE_GUARDED_BY(mutex_);
  std::function<void()> changed_ SLUICE_GUARDED_BY(mutex_) = [] {};
  milliseconds back_off_ SLUICE_GUARDED_BY(mutex_) = kBusyProbePeriod;
  bool is_suspect_ SLUICE_GUARDED_BY(mutex_) = false;
  bool ended_ SLUICE_GUARDED_BY(mutex_) = false;

  std::thread reply_thread_;
  std::thread watch_thread_;
};

}  // namespace

Host connect_to_host(const Device& device, const SocketAddress& address, Contract contract,
                     const RemoteOptions& options) {
  const auto host = std::make_shared<HostExecutor>(device, address, std::move(contract), options);
  return {host, host->refusal()};
}

}  // namespace sluice::remote
