#pragma once

#include "base/background_thread.h"
#include "sites/remote/link.h"

namespace sluice::remote {

// Runs a stage at one address: over a link if a Sluice is there, and otherwise by the protocol's own calls.
// One thread takes the replies. Another probes the host, since a paused or unplugged host closes no socket.
// It calls `changed` with its lock held.
class Host final : public AsyncExecutor {
 public:
  // A run that need not have its inputs yet, nor give its outputs back. Only a link takes those.
  struct Order {
    std::span<const Tensor> inputs;  // by the contract's
    std::set<std::size_t> awaited;   // those that follow later
    std::set<std::size_t> withheld;  // outputs that go along the routes alone
    std::vector<wire::Route> routes;
  };

  // A run, from its order until its call is finished. Only the host touches the private part.
  class Flight {
   public:
    wire::RunAddress address;              // of no run if the order was not sent
    std::vector<std::uint32_t> delivered;  // the routes that were served; set before the call is finished

   private:
    friend class Host;
    std::shared_ptr<Connection> connection_;
    std::shared_ptr<Link> link_;
    std::unique_ptr<Connection::Exchange> exchange_;  // without a link
    // It takes the host's lock, so it is set and reset without that, and is reset before the outcome is set.
    std::optional<std::stop_callback<std::function<void()>>> on_stop_;
    std::set<std::size_t> withheld_;
    Call* call_ = nullptr;
    Clock::time_point sent_ = Clock::now();
    std::size_t under_way_ = 1;      // with those that were sent before it
    std::optional<Error> given_up_;  // why this side cancelled it
    std::optional<Outcome> outcome_;
    std::vector<Tensor> outputs_;
  };

  // Probes the address once before it returns.
  Host(Device device, const SocketAddress& address, Contract contract, RemoteOptions options);
  ~Host() override;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  std::size_t depth() const override { return options_.in_flight; }
  bool available() const override { return available_.load(); }
  Clock::duration expected_time() const override;
  std::string outage() const override;
  void watch(const std::function<void()>& changed) override;
  void start(Call& call) override { join(order({call.inputs}, *call.context), call, {}); }

  // These take no lock.
  bool has_link() const { return has_link_.load(); }
  std::size_t load() const { return load_.load(); }
  // At first it answered, and refused the token or had no model that fits.
  const std::optional<Error>& refusal() const { return refusal_; }

  // A flight is ordered, and then joined or withdrawn. None of these throws: a failure finishes the call.
  std::shared_ptr<Flight> order(const Order& order, const RunContext& context);
  // `rest` are the awaited inputs that no other host has delivered.
  void join(const std::shared_ptr<Flight>& flight, Call& call, const std::set<std::size_t>& rest);
  void withdraw(Flight& flight);

 private:
  void send(const std::shared_ptr<Flight>& flight, const Order& order, const RunContext& context);
  void land(const std::shared_ptr<Flight>& flight, const grpc::Status& status, FrameReader* reply);
  Outcome outcome_of(Flight& flight, const grpc::Status& status, FrameReader* reply);
  Outcome failed(const Error& error, Clock::time_point sent) const;
  static void finish(Flight& flight);
  static void give_up(Flight& flight, const Error& reason);

  void keep_watch();
  Clock::duration probe_period() const SLUICE_REQUIRES(mutex_);
  std::optional<Error> probe();
  void connect();
  void expect(Clock::duration time) SLUICE_REQUIRES(mutex_);
  void lose(const std::string& reason) SLUICE_REQUIRES(mutex_);

  const Device device_;
  const SocketAddress address_;
  const std::string name_;
  std::optional<Error> refusal_;
  Contract contract_;  // fixed once the threads run
  const RemoteOptions options_;
  std::atomic<bool> available_ = false;
  std::atomic<bool> has_link_ = false;
  std::atomic<std::size_t> load_ = 0;
  std::atomic<Clock::duration> quickest_probe_{};
  std::atomic<Clock::duration> expected_time_{};

  mutable Mutex mutex_;
  Condition stirred_;
  std::shared_ptr<Connection> connection_ SLUICE_GUARDED_BY(mutex_);  // null while the host is lost
  std::shared_ptr<Link> link_ SLUICE_GUARDED_BY(mutex_);
  std::set<std::shared_ptr<Flight>> flights_ SLUICE_GUARDED_BY(mutex_);  // those that have no outcome
  std::string outage_ SLUICE_GUARDED_BY(mutex_);                         // why the host was last lost
  Clock::time_point lost_at_ SLUICE_GUARDED_BY(mutex_);
  Clock::time_point last_reply_ SLUICE_GUARDED_BY(mutex_);
  Clock::time_point last_ping_ SLUICE_GUARDED_BY(mutex_) = Clock::now();
  std::function<void()> changed_ SLUICE_GUARDED_BY(mutex_) = [] {};
  Clock::duration back_off_ SLUICE_GUARDED_BY(mutex_);
  bool is_suspect_ SLUICE_GUARDED_BY(mutex_) = false;

  BackgroundThread watcher_{mutex_, stirred_};
  Completions completions_;  // last, as its callbacks use the rest
};

}  // namespace sluice::remote
