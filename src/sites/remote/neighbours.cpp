#include "sites/remote/neighbours.h"

#include <future>
#include <ranges>

#include "base/background_thread.h"
#include "base/log.h"
#include "base/text.h"
#include "sites/remote/link.h"

namespace sluice::remote {
namespace {

constexpr std::chrono::milliseconds kShortestPause{250};  // between two rounds of dialling
constexpr std::chrono::milliseconds kLongestPause{4000};
constexpr std::chrono::milliseconds kOverdueCheckPeriod{500};
constexpr double kSlowestLink = 10e6;  // in bytes a second

class DialledNeighbours final : public Neighbours {
 public:
  DialledNeighbours(std::string stage, std::vector<Device> devices, RemoteOptions options)
      : stage_(std::move(stage)), devices_(std::move(devices)), options_(std::move(options)) {
    thread_.start("neighbours", [this] { work(); });
  }

  ~DialledNeighbours() override {
    thread_.stop();
    for (const auto& [name, link] : links_) link->close();
  }

  DialledNeighbours(const DialledNeighbours&) = delete;
  DialledNeighbours& operator=(const DialledNeighbours&) = delete;

  void dial() override {
    const Lock lock(mutex_);
    pause_ = kShortestPause;
    should_dial_ = true;
    stirred_.notify_one();
  }

  void prepare_for(std::string_view host) override {
    const Lock lock(mutex_);
    if (link_to(host) || Clock::now() < dialled_at_ + pause_) return;
    missing_ = host;
    should_dial_ = true;
    stirred_.notify_one();
  }

  void deliver(Frame frame, const std::function<void(bool)>& done) override {
    const auto due =
        Clock::now() + options_.timeout + duration_of(static_cast<double>(frame.payload()) / kSlowestLink);
    try {
      const Lock lock(mutex_);
      if (const std::shared_ptr<Link> link = link_to(frame.header.delivery().host())) {
        link->ask(
            std::move(frame), [done](const grpc::Status& status, FrameReader*) { done(status.ok()); }, due);
        return;
      }
    } catch (const std::exception& error) {
      log::debug("cannot deliver: {}", error.what());  // the front meets the same fault, and reports it
    }
    done(false);
  }

 private:
  std::shared_ptr<Link> link_to(std::string_view host) const SLUICE_REQUIRES(mutex_) {
    for (const auto& [name, link] : links_) {
      if (link->welcome().host() == host && link->is_open()) return link;
    }
    return nullptr;
  }

  // Returns why one failed, if any did.
  std::string dial_those_missing() {
    std::string failure;
    std::map<std::string, std::future<std::shared_ptr<Link>>> dialling;
    for (const Device& device : devices_) {
      try {
        for (const SocketAddress& address : resolve_addresses(device.address().host_and_port)) {
          const std::string name = name_at(device, address);
          if (const Lock lock(mutex_); links_.contains(name) || dialling.contains(name)) continue;
          dialling[name] = std::async(std::launch::async, [this, &device, address] {
            return Link::open(std::make_shared<Connection>(device.address(), address, options_),
                              completions_);
          });
        }
      } catch (const std::exception& error) {
        failure = device.name() + ": " + error.what();
      }
    }
    for (auto& [name, future] : dialling) {
      try {
        std::shared_ptr<Link> link = future.get();
        log::info("stage {} sends straight to {}", quote(stage_), name);
        const Lock lock(mutex_);
        links_[name] = std::move(link);
      } catch (const std::exception& error) {
        failure = name + ": " + error.what();
      }
    }
    return failure;
  }

  void work() {
    std::string last_warning;
    const Lock lock(mutex_);
    while (!thread_.is_stopping()) {
      if (!should_dial_)
        stirred_.wait_until(mutex_, links_.empty() ? kNever : Clock::now() + kOverdueCheckPeriod);
      std::erase_if(links_, [](const auto& each) { return !each.second->is_open(); });
      for (const auto& [name, link] : links_) link->close_if_overdue();
      if (!std::exchange(should_dial_, false)) continue;

      const std::string wanted = std::exchange(missing_, "");
      dialled_at_ = Clock::now();
      std::string failure;
      {
        const Unlock unlocked(mutex_);
        failure = dial_those_missing();
      }
      dialled_at_ = Clock::now();
      if (wanted.empty()) continue;
      if (link_to(wanted)) {
        pause_ = kShortestPause;
        last_warning.clear();
        continue;
      }
      pause_ = std::min(2 * pause_, kLongestPause);
      if (failure.empty())
        failure = "its files do not name the next stage's host; give it the front's pipeline file";
      if (std::exchange(last_warning, failure) != failure)
        log::warning("the outputs of stage {} go through the front: {}", quote(stage_), failure);
    }
  }

  const std::string stage_;
  const std::vector<Device> devices_;
  const RemoteOptions options_;
  Completions completions_;

  mutable Mutex mutex_;
  Condition stirred_;
  std::map<std::string, std::shared_ptr<Link>> links_ SLUICE_GUARDED_BY(mutex_);
  std::string missing_ SLUICE_GUARDED_BY(mutex_);  // a host that a route names
  Clock::time_point dialled_at_ SLUICE_GUARDED_BY(mutex_);
  std::chrono::milliseconds pause_ SLUICE_GUARDED_BY(mutex_) = kShortestPause;
  bool should_dial_ SLUICE_GUARDED_BY(mutex_) = false;
  BackgroundThread thread_{mutex_, stirred_};
};

}  // namespace

std::shared_ptr<Neighbours> Neighbours::make(std::string stage, std::vector<Device> devices,
                                             RemoteOptions options) {
  return std::make_shared<DialledNeighbours>(std::move(stage), std::move(devices), std::move(options));
}

}  // namespace sluice::remote
