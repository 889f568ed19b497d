#include "daemon/daemon.h"

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "core/json.h"
#include "core/log.h"
#include "core/scratch_dir.h"
#include "core/thread.h"
#include "daemon/signals.h"
#include "daemon/systemd.h"
#include "gpu/devices.h"

namespace sluice {
namespace {

constexpr std::size_t kMostWaitingChanges = 64;
constexpr std::chrono::seconds kAbortTime{3};

void allow_many_connections() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

TlsContext tls_of(const ServerConfig& config) {
  return config.tls ? make_tls_context(*config.tls) : nullptr;
}

}  // namespace

Daemon::Daemon(ConfigReader read_config) : Daemon(read_config(), read_config) {}

Daemon::Daemon(DaemonConfig config, ConfigReader& read_config)
    : read_config_(std::move(read_config)),
      config_(config.server),
      endpoints_(config_),
      service_(config_.limits, *this),
      manager_(service_.models(), PlanCache(config_.cache)),
      http_(service_) {
  allow_many_connections();
  endpoints_.warn_if_exposed(config);
  service_.set_access(std::move(config.access));
  http_.set_tls(tls_of(config_));
  systemd::notify("", "loading " + count_of(config.models.size(), "model"));
  manager_.apply(config.models);
  if (!endpoints_.grpc.empty()) grpc_ = std::make_unique<GrpcServer>(service_, config_.tls);
}

// If the threads cannot be stopped, terminating is all that is left.
// NOLINTNEXTLINE(bugprone-exception-escape)
Daemon::~Daemon() {
  if (!service_.stopping()) stop();
}

void Daemon::start() {
  for (Listener& listener : endpoints_.http) {
    http_.serve(listener);
    log::info("serving on {}://{}", config_.tls ? "https" : "http", listener.address());
  }
  try {  // two sockets can be bound to one port, so a clash may show only now
    for (Listener& listener : endpoints_.grpc) {
      grpc_->serve(listener);
      log::info("serving gRPC on {}", listener.address());
    }
  } catch (const Error& error) {
    endpoints_.do_without_grpc(config_, error);
  }
  for (Listener& listener : endpoints_.control) http_.serve(listener);
  systemd::notify("READY=1", status_line());
  monitor_ = std::jthread([this](const std::stop_token& stop) { monitor(stop); });
  name_thread(monitor_.native_handle(), "monitor");
}

std::string Daemon::status_line() {
  const auto loaded = [](const ModelSet::Entry& entry) { return entry.model != nullptr; };
  return service_.trouble().value_or(
      "serving " + count_of(std::ranges::count_if(service_.models().entries(), loaded), "model"));
}

// The watchdog hears from it only while no stage is stuck. The loss of a GPU ends the daemon.
void Daemon::monitor(const std::stop_token& stop) {
  const std::optional<Clock::duration> watchdog = systemd::watchdog_period();
  const Clock::duration period =
      std::min<Clock::duration>(std::chrono::seconds(1), watchdog.value_or(std::chrono::hours(1)) / 4);
  // A condition variable may wait by the wall clock, and setting that back must not starve the watchdog.
  const Descriptor stopped(eventfd(0, EFD_CLOEXEC));
  const std::stop_callback on_stop(stop, [&] { eventfd_write(stopped.get(), 1); });
  for (bool was_stuck = false; !stop.stop_requested();) {
    const std::optional<std::string> trouble = service_.trouble();
    if (trouble.has_value() != std::exchange(was_stuck, trouble.has_value())) {
      log::write(trouble ? log::Level::kError : log::Level::kInfo,
                 trouble.value_or("no stage is stuck or lost any more"));
      systemd::notify("", status_line());
    }
    if (gpu::fatal_fault()) ask_to_stop();
    if (watchdog && !service_.breakdown()) systemd::notify("WATCHDOG=1");
    if (grpc_) grpc_->tick();
    pollfd watched{stopped.get(), POLLIN};
    poll(&watched, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(period).count()));
  }
}

void Daemon::change_later(std::function<std::string()> change, ReplyHandler done) {
  if (changes_.waiting() >= kMostWaitingChanges) {
    done({.error = Error(ErrorCode::kOverloaded, "too many loads and reloads are waiting; retry later")});
    return;
  }
  changes_.post([this, change = std::move(change), done = std::move(done)] {
    Reply reply;
    try {
      if (service_.stopping()) throw shutting_down();
      reply.body = change();
      if (grpc_) grpc_->tick();
    } catch (const std::exception& error) {
      log::error("nothing was changed: {}", error.what());
      reply.error = as_error(error);
    }
    done(std::move(reply));
  });
}

void Daemon::load(const std::string& model, ReplyHandler done) {
  change_later(
      [this, model] {
        manager_.load(read_config_().models, model);
        log::info("model {} is loaded", model);
        systemd::notify("", status_line());
        return "{}";
      },
      std::move(done));
}

void Daemon::unload(const std::string& model, ReplyHandler done) {
  change_later(
      [this, model] {
        manager_.unload(model);
        log::info("model {} is unloaded", model);
        systemd::notify("", status_line());
        return "{}";
      },
      std::move(done));
}

void Daemon::reload(ReplyHandler done) {
  change_later(
      [this] {
        systemd::notify_reloading();
        try {
          std::string report = reload_now();
          systemd::notify("READY=1", status_line());
          return report;
        } catch (const std::exception& error) {
          systemd::notify("READY=1",
                          fmt::format("{}; the last reload failed: {}", status_line(), error.what()));
          throw;
        }
      },
      std::move(done));
}

// All that can fail comes before the models change.
std::string Daemon::reload_now() {
  DaemonConfig config = read_config_();
  TlsContext tls = tls_of(config_);
  const ModelManager::Report report = manager_.apply(config.models);
  service_.set_access(std::move(config.access));
  http_.set_tls(std::move(tls));

  const bool needs_restart = config.server != config_;
  if (needs_restart)
    log::warning("changes under `server`, other than to `tokens` and `allow_remote`, need a restart");
  log::info("reloaded: loaded [{}], removed [{}], {} unchanged", fmt::join(report.loaded, ", "),
            fmt::join(report.removed, ", "), report.unchanged.size());
  return dump({{"loaded", report.loaded},
               {"removed", report.removed},
               {"unchanged", report.unchanged},
               {"needs_restart", needs_restart}});
}

void Daemon::drain() {
  http_.begin_stopping();
  if (grpc_) grpc_->stop();
  http_.stop();
  std::promise<void> changes_ended;
  changes_.post([&] { changes_ended.set_value(); });
  changes_ended.get_future().wait();
  service_.models().close();
}

void Daemon::stop() {
  service_.begin_stopping();
  const Clock::duration longest = config_.drain_timeout + (2 * kAbortTime);
  systemd::notify(fmt::format("STOPPING=1\nEXTEND_TIMEOUT_USEC={}", longest / std::chrono::microseconds(1)),
                  "answering the requests in flight");
  endpoints_.stop();
  service_.models().for_each_alive([](const ServedModel& model) { model.entrance->hurry(); });
  const std::future<void> drained = std::async(std::launch::async, [this] { drain(); });
  if (drained.wait_for(config_.drain_timeout) == std::future_status::ready) return;
  log::warning("drain_timeout has passed; failing the requests that are left");
  service_.models().for_each_alive([](const ServedModel& model) { model.entrance->abort(); });
  if (drained.wait_for(kAbortTime) == std::future_status::ready) return;
  log::error("a stage, a load or a client does not finish; exiting without it");
  ScratchDir::remove_all_before_exit();
  std::_Exit(1);
}

void check_models(const DaemonConfig& config) {
  for (const ModelConfig& model : config.models) {
    if (const auto trouble = ModelLoader(model).start(nullptr).trouble())
      fail_at(model.where.value_or(Location()), "{}", *trouble);
  }
}

}  // namespace sluice
