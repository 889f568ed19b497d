#include "sites/remote/balancer.h"

#include <algorithm>
#include <future>
#include <ranges>

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "sites/remote/itinerary.h"

namespace sluice::remote {
namespace {

constexpr std::chrono::seconds kLookUpPeriod{2};
constexpr double kAsGood = 1.5;  // addresses within this factor of the best take turns

// Ends a far sequence, without waiting. It owns itself while it is at a host.
struct Farewell final : AsyncExecutor::Call {
  Farewell(std::uint64_t key, Clock::duration timeout)
      : own{.deadline = Clock::now() + timeout, .sequences = {{.key = key, .number = 1, .ends = true}}} {
    context = &own;
  }
  void finish(AsyncExecutor::Outcome /*outcome*/) override { delete this; }

  RunContext own;
};

double wait_at(const Host& host) {
  return seconds_of(host.expected_time()) * static_cast<double>(host.load() + 1);
}

}  // namespace

// It owns itself while it is at a host.
struct Balancer::Attempt final : Call {
  Attempt(Balancer& owner, Call& outer) : Call(outer), balancer(owner), call(outer) {}

  void finish(Outcome outcome) override {
    std::unique_ptr<Attempt> self(this);
    if (!outcome.error) balancer.settle(*context);
    if (outcome.try_elsewhere && balancer.send(self)) return;
    Call& outer = call;
    self.reset();  // the balancer may go as soon as the call is finished, and its hosts must go with it
    outer.finish(std::move(outcome));
  }

  Balancer& balancer;
  Call& call;
  std::shared_ptr<Host> host;
  std::set<const Host*> tried;
};

Balancer::Balancer(Device device, Contract contract, RemoteOptions options)
    : device_(std::move(device)), contract_(std::move(contract)), options_(std::move(options)) {
  const std::optional<Error> refusal = look_up();
  if (refusal && !available()) throw Error(*refusal);
  if (!available()) log::warning("cannot reach {}", outage());
  depth_ = options_.in_flight * std::max<std::size_t>(1, hosts().size());
  if (is_numeric_host(host_of(device_.address().host_and_port))) return;
  finder_.start("remote-names", [this] { keep_looking_up(); });
}

Balancer::~Balancer() {
  finder_.stop();
  {
    const Lock lock(mutex_);
    holders_.clear();
  }
  for (const auto& host : hosts()) {
    host->watch([] {});
    // A host must not be destroyed on a reply thread, which may still be letting go of it.
    while (host.use_count() > 2) std::this_thread::yield();
  }
}

std::size_t Balancer::available_addresses() const {
  const Lock lock(mutex_);
  return std::ranges::count_if(members_ | std::views::values, &Member::takes_calls);
}

Clock::duration Balancer::expected_time() const {
  const Lock lock(mutex_);
  double rate = 0;
  for (const auto& [address, member] : members_)
    rate += member.takes_calls() ? 1 / seconds_of(member.host->expected_time()) : 0;
  return rate > 0 ? duration_of(1 / rate) : Clock::duration();
}

double Balancer::expected_wait() const {
  const Lock lock(mutex_);
  double least = std::numeric_limits<double>::infinity();
  for (const auto& [address, member] : members_) {
    if (member.takes_calls()) least = std::min(least, wait_at(*member.host));
  }
  return least;
}

std::string Balancer::outage() const {
  if (const auto all = hosts(); !all.empty()) return all.back()->outage();
  const Lock lock(mutex_);
  return device_.name() + ": " + look_up_failure_;
}

void Balancer::watch(const std::function<void()>& changed) {
  const Lock lock(changed_mutex_);
  changed_ = changed;
}

void Balancer::start(Call& call) {
  if (auto* itinerary = static_cast<LinkedCall*>(call.itinerary);
      itinerary != nullptr && itinerary->start(*this, call))
    return;
  auto attempt = std::make_unique<Attempt>(*this, call);
  if (send(attempt)) return;
  const SequenceStep* step = step_of(*call.context);
  const std::string why = step != nullptr && step->number > 0
                              ? device_.name() + " is lost, and the sequence's state with it"
                              : outage();
  call.finish({Error(ErrorCode::kUnavailable, why), true, Clock::now(), Clock::now()});
}

// False if no address is left to try.
bool Balancer::send(std::unique_ptr<Attempt>& attempt) {
  const std::shared_ptr<Host> host = choose(*attempt->context, attempt->tried);
  if (!host) return false;
  attempt->tried.insert(host.get());
  attempt->host = host;
  host->start(*attempt.release());
  return true;
}

void Balancer::forget(std::uint64_t key) {
  std::shared_ptr<Host> host;
  {
    const Lock lock(mutex_);
    if (auto holder = holders_.extract(key)) host = std::move(holder.mapped());
  }
  if (host) host->start(*std::make_unique<Farewell>(key, options_.timeout).release());
}

const SequenceStep* Balancer::step_of(const RunContext& context) const {
  return contract_.state.empty() || context.sequences.empty() ? nullptr : context.sequences.data();
}

std::shared_ptr<Host> Balancer::choose(const RunContext& context, const std::set<const Host*>& tried) {
  const SequenceStep* step = step_of(context);
  const Lock lock(mutex_);
  if (step != nullptr && step->number > 0) {
    const auto holder = holders_.find(step->key);
    const bool is_there = holder != holders_.end() && holder->second->available();
    return is_there && !tried.contains(holder->second.get()) ? holder->second : nullptr;
  }
  std::vector<std::pair<double, Member*>> waits;
  for (auto& [address, member] : members_) {
    if (member.takes_calls() && !tried.contains(member.host.get()))
      waits.emplace_back(wait_at(*member.host), &member);
  }
  if (waits.empty()) return nullptr;
  if (context.lane) {
    std::vector<const void*> available;
    for (const auto& [wait, member] : waits) available.push_back(member->host.get());
    return waits[affinity_.choose(*context.lane, available)].second->host;
  }
  const double shortest = std::ranges::min(waits | std::views::keys);
  Member& best = *std::ranges::min(waits, {}, [&](const auto& each) {
                    return std::pair(each.first > kAsGood * shortest, each.second->last_call);
                  }).second;
  best.last_call = ++calls_;
  if (step != nullptr) holders_[step->key] = best.host;
  return best.host;
}

void Balancer::settle(const RunContext& context) {
  const SequenceStep* step = step_of(context);
  if (step == nullptr || !step->ends) return;
  const Lock lock(mutex_);
  holders_.erase(step->key);
}

std::vector<std::shared_ptr<Host>> Balancer::hosts() const {
  const Lock lock(mutex_);
  std::vector<std::shared_ptr<Host>> all;
  for (const auto& [address, member] : members_) all.push_back(member.host);
  return all;
}

void Balancer::tell_of_change() {
  const Lock lock(changed_mutex_);
  changed_();
}

// If the name cannot be looked up, the addresses that it had stay.
std::map<std::string, SocketAddress> Balancer::current_addresses() {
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
std::optional<Error> Balancer::look_up() {
  const std::map<std::string, SocketAddress> addresses = current_addresses();
  if (addresses.empty()) return std::nullopt;
  std::map<std::string, std::future<std::shared_ptr<Host>>> joining;
  for (const auto& [text, address] : addresses) {
    const Lock lock(mutex_);
    if (members_.contains(text)) continue;
    joining[text] = std::async(std::launch::async, [this, at = address] {
      return std::make_shared<Host>(device_, at, contract_, options_);
    });
  }
  std::optional<Error> refusal;
  for (auto& [text, future] : joining) {
    const std::shared_ptr<Host> host = future.get();
    if (host->refusal()) refusal = host->refusal();
    host->watch([this] { tell_of_change(); });
    const Lock lock(mutex_);
    members_[text] = {host};
  }

  std::vector<std::shared_ptr<Host>> leaving;  // those that no run or sequence holds
  {
    const Lock lock(mutex_);
    for (auto& [text, member] : members_) {
      member.is_listed = addresses.contains(text);
      if (!member.is_listed && member.host.use_count() == 1) leaving.push_back(std::move(member.host));
    }
    std::erase_if(members_, [](const auto& each) { return each.second.host == nullptr; });
  }
  tell_of_change();
  return refusal;
}

void Balancer::keep_looking_up() {
  const Lock lock(mutex_);
  while (true) {
    const Clock::time_point due = Clock::now() + kLookUpPeriod;
    while (!finder_.is_stopping() && stirred_.wait_until(mutex_, due)) continue;
    if (finder_.is_stopping()) return;
    const Unlock unlocked(mutex_);
    try {
      if (const std::optional<Error> refusal = look_up()) log::warning("not using {}", refusal->what());
    } catch (const std::exception& error) {
      log::warning("cannot use a new address of {}: {}", device_.name(), error.what());
    }
  }
}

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
  contract.sequence_prefix = random_id();
  return std::make_unique<Balancer>(device, std::move(contract), options);
}

}  // namespace sluice::remote
