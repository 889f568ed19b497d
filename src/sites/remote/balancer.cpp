#include <algorithm>
#include <future>
#include <map>
#include <random>
#include <ranges>
#include <set>

#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "base/thread.h"
#include "sites/remote/host.h"

namespace sluice::remote {
namespace {

constexpr std::chrono::seconds kLookUpPeriod{2};
constexpr double kAsGood = 1.5;  // addresses within this factor of the best take turns

// Runs a stage on every address that a name has, such as the pods of a headless Service. A host calls back
// with its own lock held, so none is called here with mutex_ held, but for what takes no lock.
class Balancer final : public AsyncExecutor {
 public:
  Balancer(Device device, Contract contract, RemoteOptions options)
      : device_(std::move(device)), contract_(std::move(contract)), options_(std::move(options)) {
    const std::optional<Error> refusal = look_up();
    if (refusal && !available()) throw Error(*refusal);
    if (!available()) log::warning("cannot reach {}", outage());
    depth_ = options_.in_flight * std::max<std::size_t>(1, hosts().size());
    if (is_numeric_host(host_of(device_.address().host_and_port))) return;
    finder_ = std::thread([this] { keep_looking_up(); });
    name_thread(finder_.native_handle(), "remote-names");
  }

  ~Balancer() override {
    {
      const Lock lock(mutex_);
      ended_ = true;
      stirred_.notify_one();
    }
    if (finder_.joinable()) finder_.join();
    for (const auto& host : hosts()) host->watch([] {});
  }
  Balancer(const Balancer&) = delete;
  Balancer& operator=(const Balancer&) = delete;

  std::size_t depth() const override { return depth_; }

  bool available() const override {
    const Lock lock(mutex_);
    return std::ranges::any_of(members_, [](const auto& each) { return each.second.takes_calls(); });
  }

  Clock::duration expected_time() const override {
    const Lock lock(mutex_);
    double rate = 0;
    for (const auto& [address, member] : members_)
      rate += member.takes_calls() ? 1 / seconds_of(member.host->expected_time()) : 0;
    return rate > 0 ? duration_of(1 / rate) : Clock::duration();
  }

  std::string outage() const override {
    if (const auto all = hosts(); !all.empty()) return all.back()->outage();
    const Lock lock(mutex_);
    return device_.name() + ": " + look_up_failure_;
  }

  void watch(const std::function<void()>& changed) override {
    const Lock lock(changed_mutex_);
    changed_ = changed;
  }

  void start(Call& call) override {
    auto attempt = std::make_unique<Attempt>(*this, call);
    if (send(attempt)) return;
    const std::string why =
        needs_its_holder(call) ? device_.name() + " is lost, and the sequence's state with it" : outage();
    call.finish({Error(ErrorCode::kUnavailable, why), true, Clock::now(), Clock::now()});
  }

  void forget(std::uint64_t key) override {
    std::shared_ptr<AsyncExecutor> host;
    {
      const Lock lock(mutex_);
      const auto holder = holders_.extract(key);
      if (const auto member = holder ? members_.find(holder.mapped()) : members_.end();
          member != members_.end())
        host = member->second.host;
    }
    if (host) host->start(*std::make_unique<Farewell>(key, options_.timeout).release());
  }

 private:
  struct Member {
    std::shared_ptr<AsyncExecutor> host;
    bool is_listed = true;
    std::size_t load = 0;
    std::uint64_t last_call = 0;

    bool takes_calls() const { return is_listed && host->available(); }
  };

  // It owns itself while it is at a host.
  struct Attempt final : Call {
    Attempt(Balancer& owner, Call& outer) : Call(outer), balancer(owner), call(outer) {}
    void finish(Outcome outcome) override {
      balancer.finish(std::unique_ptr<Attempt>(this), std::move(outcome));
    }

    Balancer& balancer;
    Call& call;
    Member* member = nullptr;
    std::set<std::string> tried;
  };

  // Ends a far sequence, without waiting. It owns itself while it is at a host.
  struct Farewell final : Call {
    Farewell(std::uint64_t key, Clock::duration timeout)
        : own{.deadline = Clock::now() + timeout, .sequences = {{.key = key, .number = 1, .ends = true}}} {
      context = &own;
    }
    void finish(Outcome /*outcome*/) override { delete this; }

    RunContext own;
  };

  const SequenceStep* step_of(const Call& call) const {
    return contract_.state.empty() || call.context->sequences.empty() ? nullptr
                                                                      : call.context->sequences.data();
  }
  bool needs_its_holder(const Call& call) const {
    return step_of(call) != nullptr && step_of(call)->number > 0;
  }

  // To the address that should answer soonest, of those that it has not tried. False if there is none.
  bool send(std::unique_ptr<Attempt>& attempt) {
    std::shared_ptr<AsyncExecutor> host;
    {
      const Lock lock(mutex_);
      std::vector<std::pair<double, decltype(members_)::iterator>> waits;
      for (auto each = members_.begin(); each != members_.end(); ++each) {
        const Member& member = each->second;
        const bool may_take_it =
            needs_its_holder(*attempt)
                ? holders_[step_of(*attempt)->key] == each->first && member.host->available()
                : member.takes_calls();
        if (may_take_it && !attempt->tried.contains(each->first))
          waits.emplace_back(seconds_of(member.host->expected_time()) * static_cast<double>(member.load + 1),
                             each);
      }
      if (waits.empty()) return false;
      const double shortest = std::ranges::min(waits | std::views::keys);
      const auto best = std::ranges::min(waits, {}, [&](const auto& each) {
                          return std::pair(each.first > kAsGood * shortest, each.second->second.last_call);
                        }).second;
      attempt->tried.insert(best->first);
      if (const SequenceStep* step = step_of(*attempt)) holders_[step->key] = best->first;
      attempt->member = &best->second;
      ++best->second.load;
      best->second.last_call = ++calls_;
      host = best->second.host;
    }
    host->start(*attempt.release());
    return true;
  }

  void finish(std::unique_ptr<Attempt> attempt, Outcome outcome) {
    {
      const Lock lock(mutex_);
      --attempt->member->load;
      if (const SequenceStep* step = step_of(*attempt); step != nullptr && step->ends && !outcome.error)
        holders_.erase(step->key);
    }
    if (!outcome.try_elsewhere || !send(attempt)) attempt->call.finish(std::move(outcome));
  }

  std::vector<std::shared_ptr<AsyncExecutor>> hosts() const {
    const Lock lock(mutex_);
    std::vector<std::shared_ptr<AsyncExecutor>> all;
    for (const auto& [address, member] : members_) all.push_back(member.host);
    return all;
  }

  void tell_of_change() {
    const Lock lock(changed_mutex_);
    changed_();
  }

  // If the name cannot be looked up, the addresses that it had stay.
  std::map<std::string, SocketAddress> current_addresses() {
    std::map<std::string, SocketAddress> addresses;
    try {
      for (const SocketAddress& address : resolve_addresses(device_.address().host_and_port))
        addresses[address.text()] = address;
    } catch (const Error& error) {
      const Lock lock(mutex_);
      look_up_failure_ = error.what();
    }
    return addresses;
  }

  // Returns the refusal of one of the new addresses, if any refuses.
  std::optional<Error> look_up() {
    const std::map<std::string, SocketAddress> addresses = current_addresses();
    if (addresses.empty()) return std::nullopt;
    std::map<std::string, std::future<Host>> joining;
    for (const auto& [text, address] : addresses) {
      const Lock lock(mutex_);
      if (!members_.contains(text))
        joining[text] =
            std::async(std::launch::async, connect_to_host, device_, address, contract_, options_);
    }
    std::optional<Error> refusal;
    for (auto& [text, future] : joining) {
      const Host host = future.get();
      if (host.refusal) refusal = host.refusal;
      host.executor->watch([this] { tell_of_change(); });
      const Lock lock(mutex_);
      members_[text] = {host.executor};
    }
    std::vector<std::shared_ptr<AsyncExecutor>> leaving;
    {
      const Lock lock(mutex_);
      for (auto& [text, member] : members_) {
        member.is_listed = addresses.contains(text);
        if (!member.is_listed && member.load == 0 &&
            std::ranges::count(holders_ | std::views::values, text) == 0)
          leaving.push_back(member.host);
      }
      std::erase_if(members_,
                    [&](const auto& each) { return std::ranges::count(leaving, each.second.host) > 0; });
    }
    tell_of_change();
    for (auto& host : leaving) retire(std::move(host));
    return refusal;
  }

  // A host must not be destroyed on its own thread, which may still be letting go of it.
  static void retire(std::shared_ptr<AsyncExecutor> host) {
    while (host.use_count() > 1) std::this_thread::yield();
    host.reset();
  }

  void keep_looking_up() {
    const Lock lock(mutex_);
    while (true) {
      for (const auto due = Clock::now() + kLookUpPeriod; !ended_ && stirred_.wait_until(mutex_, due);)
        continue;
      if (ended_) return;
      const Unlock unlocked(mutex_);
      try {
        if (const std::optional<Error> refusal = look_up()) log::warning("not using {}", refusal->what());
      } catch (const std::exception& error) {
        log::warning("cannot use a new address of {}: {}", device_.name(), error.what());
      }
    }
  }

  const Device device_;
  const Contract contract_;
  const RemoteOptions options_;
  std::size_t depth_ = 0;

  Mutex changed_mutex_;
  std::function<void()> changed_ SLUICE_GUARDED_BY(changed_mutex_) = [] {};

  mutable Mutex mutex_;
  Condition stirred_;
  std::string look_up_failure_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t calls_ SLUICE_GUARDED_BY(mutex_) = 0;
  bool ended_ SLUICE_GUARDED_BY(mutex_) = false;
  std::map<std::string, Member> members_ SLUICE_GUARDED_BY(mutex_);         // by address
  std::map<std::uint64_t, std::string> holders_ SLUICE_GUARDED_BY(mutex_);  // the address of each sequence
  std::thread finder_;
};

}  // namespace

void require_plain_tensors(const Contract& contract) {
  const auto require_plain = [](const TensorSpec& spec) {
    if (spec.type == DataType::kOpaque)
      fail("{} is not a plain tensor, so it cannot pass between hosts; cut the model elsewhere",
           quote(spec.name));
  };
  std::ranges::for_each(contract.inputs, require_plain);
  for (const std::optional<TensorSpec>& output : contract.outputs) {
    if (output) require_plain(*output);
  }
}

std::unique_ptr<AsyncExecutor> make_executor(const Device& device, Contract contract,
                                             const RemoteOptions& options) {
  require_plain_tensors(contract);
  std::random_device random;
  contract.sequence_prefix = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  return std::make_unique<Balancer>(device, std::move(contract), options);
}

}  // namespace sluice::remote
