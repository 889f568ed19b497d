#include "daemon/daemon.h"

#include <fmt/ranges.h>
#include <sys/resource.h>

#include "base/json.h"
#include "base/log.h"
#include "base/scratch_dir.h"
#include "base/thread.h"
#include "daemon/systemd.h"
#include "deployment/isolated_model.h"
#include "platform/machine.h"

namespace sluice {
namespace {

constexpr std::size_t kMostWaitingChanges = 64;
// Clients get some of it to close, and a busy machine needs seconds to unload its models.
constexpr std::chrono::seconds kAbortTime{10};

// Running out of descriptors would lock everyone out, so the connections must fit beside all else.
ServerLimits within_descriptors(const DaemonConfig& config) {
  constexpr std::size_t kOwnNeeds = 96;
  constexpr std::size_t kForEachModel = 16;  // also while it is reloaded
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  std::size_t needed = kOwnNeeds + (2 * Connections::kRoomForProbes);
  for (const ServedModel& model : config.models) needed += kForEachModel * model.versions.size();
  if (files.rlim_cur < needed + 2) {
    fail(
        "the daemon may open only {} files, and needs at least {}; raise `ulimit -n`, or the unit's "
        "LimitNOFILE",
        files.rlim_cur, needed + 2);
  }
  ServerLimits limits = config.server.limits;
  if (const std::size_t room = (files.rlim_cur - needed) / 2; room < limits.max_connections) {
    log::warning("max_connections is {}, since the daemon may open only {} files", room, files.rlim_cur);
    limits.max_connections = room;
  }
  return limits;
}

TlsContext tls_of(const ServerConfig& config) {
  return config.tls ? make_tls_context(*config.tls) : nullptr;
}

}  // namespace

Daemon::Daemon(ConfigReader read_config) : Daemon(read_config(), read_config) {}

Daemon::Daemon(DaemonConfig config, ConfigReader& read_config)
    : read_config_(std::move(read_config)),
      config_(config.server),
      service_(within_descriptors(config), *this),
      endpoints_(config_),
      manager_(service_.models(), config_.cache),
      http_(service_) {
  endpoints_.warn_if_exposed(config);
  service_.set_access(std::move(config.access));
  http_.set_tls(tls_of(config_));
  systemd::notify("", "loading " + count_of(config.models.size(), "model"));
  manager_.apply(config.models);
  if (!endpoints_.grpc.empty()) grpc_ = GrpcServer::start(service_, config_.tls);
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
  const auto loaded = [](const ModelSet::Entry& entry) { return entry.model && entry.is_default; };
  return service_.outage().value_or(
      "serving " + count_of(std::ranges::count_if(service_.models().entries(), loaded), "model"));
}

// Feeds the watchdog, reports outages, and gives idle memory back.
void Daemon::monitor(const std::stop_token& stop) {
  const std::optional<Clock::duration> watchdog = systemd::watchdog_period();
  const Clock::duration period =
      std::min<Clock::duration>(std::chrono::seconds(1), watchdog.value_or(std::chrono::hours(1)) / 4);
  Mutex mutex;
  Condition stopped;
  const std::stop_callback on_stop(stop, [&] {
    const Lock lock(mutex);
    stopped.notify_all();
  });
  for (bool had_outage = false; !stop.stop_requested();) {
    const std::optional<std::string> outage = service_.outage();
    if (outage.has_value() != std::exchange(had_outage, outage.has_value())) {
      log::write(outage ? log::Level::kError : log::Level::kInfo,
                 outage.value_or("every model serves again"));
      systemd::notify("", status_line());
    }
    if (watchdog) systemd::notify("WATCHDOG=1");
    if (grpc_) grpc_->tick();
    service_.models().release_unwanted();
    BufferPool::global().trim();
    release_free_memory();
    const Lock lock(mutex);
    if (!stop.stop_requested()) stopped.wait_until(mutex, Clock::now() + period);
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

// Measuring takes the cores from the models, so a recent result serves again.
void Daemon::measure(ReplyHandler done) {
  static constexpr std::chrono::seconds kFresh{30};
  change_later(
      [this] {
        if (!measurement_.empty() && Clock::now() < measured_at_ + kFresh) return measurement_;
        measured_at_ = Clock::now();
        return measurement_ = measure_this_host();
      },
      std::move(done));
}

// All that can fail comes before the models change.
std::string Daemon::reload_now() {
  DaemonConfig config = read_config_();
  TlsContext tls = tls_of(config_);
  const ModelManager::Report report = manager_.apply(config.models);
  if (service_.access()->needs_token() && !config.access.needs_token())
    log::warning("`tokens` has been removed, so no caller needs one now");
  service_.set_access(std::move(config.access));
  http_.set_tls(std::move(tls));

  const bool needs_restart = config.server != config_;
  if (needs_restart)
    log::warning("changes under `server`, other than to `tokens` and the `allow_` keys, need a restart");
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
  service_.models().alive().for_each([](const Deployment& model) { model.batcher->hurry(); });
  Mutex mutex;
  Condition changed;
  bool drained = false;
  const std::jthread drainer([&] {
    drain();
    const Lock lock(mutex);
    drained = true;
    changed.notify_all();
  });
  const auto drains_within = [&](Clock::duration time) {
    const Lock lock(mutex);
    for (const Clock::time_point end = Clock::now() + time; !drained && changed.wait_until(mutex, end);)
      continue;
    return drained;
  };
  if (drains_within(config_.drain_timeout)) return;
  log::warning("drain_timeout has passed; failing the requests that are left");
  service_.models().alive().for_each([](const Deployment& model) { model.batcher->abort(); });
  if (drains_within(kAbortTime)) return;
  log::error("a stage, a load or a client does not finish; exiting without it");
  ScratchDir::remove_all_before_exit();
  log::flush();
  std::_Exit(1);
}

void check_models(const DaemonConfig& config) {
  for (const ServedModel& model : config.models) {
    for (const ModelConfig& version : model.versions) {
      if (const auto outage = open_for_serving(version)->deploy({}, std::nullopt).runner().outage())
        fail_at(version.where.value_or(Location()), "{}", *outage);
    }
  }
}

}  // namespace sluice
