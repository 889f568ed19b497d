#pragma once

#include "base/background_thread.h"
#include "scheduler/affinity.h"
#include "sites/remote/host.h"

namespace sluice::remote {

// Runs a stage on every address that a name has, such as the pods of a headless Service. A host calls back
// with its own lock held, so none is called here with mutex_ held, but for what takes no lock.
class Balancer final : public AsyncExecutor {
 public:
  Balancer(Device device, Contract contract, RemoteOptions options);
  ~Balancer() override;
  Balancer(const Balancer&) = delete;
  Balancer& operator=(const Balancer&) = delete;

  std::size_t depth() const override { return depth_; }
  std::size_t places() const override { return depth_ / options_.in_flight; }
  bool available() const override { return available_addresses() > 0; }
  Clock::duration expected_time() const override;
  std::string outage() const override;
  void watch(const std::function<void()>& changed) override;
  void start(Call& call) override;
  void forget(std::uint64_t key) override;

  const Contract& contract() const { return contract_; }
  std::size_t available_addresses() const;

  // How long a new run would take, with those that are under way.
  double expected_wait() const;

  // The address that holds the run's sequence or lane, or else the one that should answer soonest. Null if
  // none is left. Whoever sends the run there calls `settle` when it has succeeded.
  std::shared_ptr<Host> choose(const RunContext& context, const std::set<const Host*>& tried = {});
  void settle(const RunContext& context);

 private:
  struct Member {
    std::shared_ptr<Host> host;
    bool is_listed = true;
    std::uint64_t last_call = 0;

    bool takes_calls() const { return is_listed && host->available(); }
  };
  struct Attempt;

  const SequenceStep* step_of(const RunContext& context) const;
  bool send(std::unique_ptr<Attempt>& attempt);
  std::vector<std::shared_ptr<Host>> hosts() const;
  void tell_of_change();
  std::map<std::string, SocketAddress> current_addresses();
  std::optional<Error> look_up();
  void keep_looking_up();

  const Device device_;
  const Contract contract_;
  const RemoteOptions options_;
  std::size_t depth_ = 0;
  Affinity affinity_;

  Mutex changed_mutex_;
  std::function<void()> changed_ SLUICE_GUARDED_BY(changed_mutex_) = [] {};

  mutable Mutex mutex_;
  Condition stirred_;
  std::string look_up_failure_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t calls_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::map<std::string, Member> members_ SLUICE_GUARDED_BY(mutex_);                   // by address
  std::map<std::uint64_t, std::shared_ptr<Host>> holders_ SLUICE_GUARDED_BY(mutex_);  // by sequence

  BackgroundThread finder_{mutex_, stirred_};
};

}  // namespace sluice::remote
