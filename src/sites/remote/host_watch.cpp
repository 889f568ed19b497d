// How a Host finds that its server is there, lost, or back.
#include <algorithm>
#include <random>

#include "base/log.h"
#include "scheduler/runner.h"
#include "sites/remote/far_model.h"
#include "sites/remote/host.h"

namespace sluice::remote {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kIdleProbePeriod{1000};
constexpr milliseconds kBusyProbePeriod{250};  // with requests in flight, and first for a lost host
constexpr milliseconds kSuspectProbePeriod{20};
constexpr milliseconds kLongestBackOff{4000};
constexpr std::chrono::seconds kPingPeriod{10};  // a proxy may close a stream that is silent

// A host that has said that it is stopping still answers what it has taken, but not for ever.
constexpr std::chrono::seconds kLongestFarewell{30};

}  // namespace

Host::Host(Device device, const SocketAddress& address, Contract contract, RemoteOptions options)
    : device_(std::move(device)),
      address_(address),
      name_(name_at(device_, address)),
      contract_(std::move(contract)),
      options_(std::move(options)),
      back_off_(kBusyProbePeriod) {
  if (!device_.address().model.empty()) contract_.name = device_.address().model;
  const std::optional<Error> failure = probe();
  if (failure && failure->code() != ErrorCode::kUnavailable && failure->code() != ErrorCode::kDeadline)
    refusal_ = Error(ErrorCode::kInvalid, name_ + ": " + failure->what());
  watcher_.start("remote-watch", [this] { keep_watch(); });
}

// NOLINTNEXTLINE(bugprone-exception-escape): an open link always has an owner, so shared_from_this succeeds
Host::~Host() {
  watcher_.stop();
  const Lock lock(mutex_);
  // Flights that only end sequences may be left, and they have deadlines.
  while (!flights_.empty() && stirred_.wait_until(mutex_, (*flights_.begin())->sent_ + options_.timeout))
    continue;
  for (const auto& flight : flights_) give_up(*flight, shutting_down());
  if (const auto link = std::exchange(link_, nullptr)) link->close();
}

// Differences of less than a millisecond are mostly noise, and should not keep a host idle.
Clock::duration Host::expected_time() const {
  return expected_time_.load() + milliseconds(1);
}

void Host::expect(Clock::duration time) {
  expected_time_.store(std::max(Clock::duration(1), (3 * expected_time_.load() + time) / 4));
}

std::string Host::outage() const {
  const Lock lock(mutex_);
  return name_ + ": " + outage_;
}

void Host::watch(const std::function<void()>& changed) {
  const Lock lock(mutex_);
  changed_ = changed;
}

Clock::duration Host::probe_period() const {
  if (!connection_) return flights_.empty() ? back_off_ : kBusyProbePeriod;
  if (is_suspect_) return kSuspectProbePeriod;
  return flights_.empty() ? kIdleProbePeriod : kBusyProbePeriod;
}

void Host::keep_watch() {
  std::minstd_rand random(std::random_device{}());
  const Lock lock(mutex_);
  for (Clock::time_point probed = Clock::now(); !watcher_.is_stopping();) {
    const Clock::time_point due = probed + probe_period();
    stirred_.wait_until(mutex_, due);
    if (watcher_.is_stopping() || Clock::now() < due) continue;
    is_suspect_ = false;
    {
      const Unlock unlocked(mutex_);
      probe();
    }
    probed = Clock::now();
    // Jitter keeps many fronts from calling a host that returns all at once.
    back_off_ = connection_ ? kBusyProbePeriod
                            : std::min<Clock::duration>(2 * back_off_, kLongestBackOff) *
                                  std::uniform_int_distribution(75, 100)(random) / 100;
  }
}

// A host that was lost gets a new connection, and has its model checked again.
void Host::connect() {
  auto connection = std::make_shared<Connection>(device_.address(), address_, options_, contract_.checksum);
  const bool is_sluice = require_contract(*connection, contract_);
  const Clock::time_point asked = Clock::now();
  require_ready(*connection, contract_.name);
  quickest_probe_.store(Clock::now() - asked);

  std::shared_ptr<Link> link;
  try {
    const auto closed = [this](const Link& which, const Error& why) {
      const Lock lock(mutex_);
      if (&which == link_.get()) lose(why.what());
    };
    if (is_sluice) link = Link::open(connection, completions_, closed);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;  // a proxy may pass only the protocol's own calls
  }

  const Lock lock(mutex_);
  if (link && !link->is_open()) fail(ErrorCode::kUnavailable, "its link has closed");
  if (!outage_.empty()) log::info("{} is serving", name_);
  expected_time_.store(quickest_probe_.load());
  connection_ = std::move(connection);
  has_link_.store((link_ = std::move(link)) != nullptr);
  available_.store(true);
  changed_();
}

std::optional<Error> Host::probe() {
  const std::shared_ptr<Connection> current = [&] {
    const Lock lock(mutex_);
    return connection_;
  }();
  const Clock::time_point began = Clock::now();
  try {
    if (!current) {
      connect();
      return std::nullopt;
    }
    require_ready(*current, contract_.name);
    quickest_probe_.store(std::min(quickest_probe_.load(), Clock::now() - began));

    const Lock lock(mutex_);
    if (!flights_.empty() || last_reply_ > began - kBusyProbePeriod) return std::nullopt;
    expect(quickest_probe_.load());  // so that a host that was slow is tried again in time
    changed_();
    if (link_ && began > last_ping_ + kPingPeriod) {
      last_ping_ = began;
      Frame ping;
      ping.header.mutable_probe();
      link_->ask(std::move(ping), [](const grpc::Status&, FrameReader*) {});
    }
    return std::nullopt;
  } catch (const Error& error) {
    const Lock lock(mutex_);
    const bool silent = error.code() == ErrorCode::kDeadline;
    if (silent && last_reply_ > began) return std::nullopt;  // the probe only queued behind large tensors
    lose(error.what());
    for (const auto& flight : flights_) {
      if (silent || Clock::now() > lost_at_ + kLongestFarewell)
        give_up(*flight, {ErrorCode::kUnavailable, error.what()});
    }
    return error;
  }
}

void Host::lose(const std::string& reason) {
  outage_ = reason;
  if (!available_.exchange(false)) return;
  log::warning("lost {}: {}", name_, reason);
  connection_.reset();
  if (const auto link = std::exchange(link_, nullptr)) link->close_when_idle();
  lost_at_ = Clock::now();
  stirred_.notify_one();
  changed_();
}

}  // namespace sluice::remote
