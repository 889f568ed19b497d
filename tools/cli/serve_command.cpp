#include <cstdio>

#include "core/log.h"
#include "core/text.h"
#include "daemon/daemon.h"
#include "daemon/signals.h"
#include "gpu/devices.h"
#include "tools/cli/commands.h"
#include "tools/cli/report.h"

namespace sluice::cli {
namespace {

DaemonConfig config_from_flags(const Arguments& arguments) {
  if (arguments.source.empty()) fail(ErrorCode::kUsage, "serve needs a SOURCE or --config FILE");
  if (is_daemon_file(arguments.source)) {
    fail(ErrorCode::kUsage, "{} is a daemon file; pass it with --config", arguments.source);
  }
  ModelConfig model{.name = model_name(arguments),
                    .source = arguments.source,
                    .partition = partition_options(arguments),
                    .opening = source_options(arguments),
                    .queue = arguments.queue.value_or(kDefaultQueueLimit)};
  return {.models = {std::move(model)}};
}

// Flags come before the file.
DaemonConfig read_config(const Arguments& arguments) {
  DaemonConfig config =
      arguments.config.empty() ? config_from_flags(arguments) : read_daemon_file(arguments.config);
  ServerConfig& server = config.server;
  if (!arguments.http.empty())
    server.http = parse_flag("--http", [&] { return parse_endpoint(arguments.http); });
  if (!arguments.grpc.empty()) {
    server.grpc = parse_flag("--grpc", [&] { return parse_endpoint(arguments.grpc); });
    server.grpc_was_chosen = true;
  }
  if (!arguments.control.empty()) server.control = arguments.control;
  return config;
}

Json address_json(const std::list<Listener>& listeners) {
  return listeners.empty() ? Json() : Json(listeners.front().address());
}

}  // namespace

void serve_command(const Arguments& arguments) {
  expect_reload_signals();
  Daemon daemon([&] { return read_config(arguments); });
  expect_stop_signal();
  daemon.start();
  if (arguments.json) {
    const Endpoints& endpoints = daemon.endpoints();
    fmt::println("{}", dump({{"http", address_json(endpoints.http)},
                             {"grpc", address_json(endpoints.grpc)},
                             {"models", daemon.model_names()}}));
    std::fflush(stdout);
  }
  while (wait_for_signal() == SignalRequest::kReload) daemon.reload([](const Reply& /*which is logged*/) {});
  log::info("stopping when the requests in flight are answered");
  daemon.stop();
  if (const auto fault = gpu::fatal_fault())
    fail("exiting, as only a new process can use the GPU again: {}", *fault);
}

}  // namespace sluice::cli
