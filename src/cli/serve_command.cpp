#include <cstdio>

#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "daemon/daemon.h"
#include "daemon/signals.h"

namespace sluice::cli {
namespace {

ServedModel model_from_flags(const Arguments& arguments) {
  if (arguments.source.empty()) fail(ErrorCode::kUsage, "serve needs a SOURCE or --config FILE");
  if (is_daemon_file(arguments.source)) {
    fail(ErrorCode::kUsage, "{} is a daemon file; pass it with --config", arguments.source);
  }
  const std::string name = model_name(arguments);
  ModelConfig model = model_config(arguments);
  model.name = name;
  model.queue = arguments.queue.value_or(kDefaultQueueLimit);
  model.max_batch.reset();
  model.warms_up = true;
  return {name, {std::move(model)}};
}

DaemonConfig config_from_flags(const Arguments& arguments) {
  DaemonConfig config;
  if (!arguments.empty) config.models.push_back(model_from_flags(arguments));
  if (!arguments.tokens_file.empty()) config.access = {read_tokens(arguments.tokens_file), {}};
  if (!arguments.tls_key.empty()) config.server.tls = {arguments.tls_certificate, arguments.tls_key};
  return config;
}

// Flags come before the file.
DaemonConfig read_config(const Arguments& arguments) {
  DaemonConfig config =
      arguments.config.empty() ? config_from_flags(arguments) : read_daemon_file(arguments.config);
  ServerConfig& server = config.server;
  read_flag("--http", arguments.http, server.http, parse_endpoint);
  read_flag("--grpc", arguments.grpc, server.grpc, parse_endpoint);
  if (!arguments.grpc.empty()) server.grpc_was_chosen = true;
  if (!arguments.control.empty()) server.control = arguments.control;
  return config;
}

Json address_json(const std::list<Listener>& listeners) {
  return listeners.empty() ? Json() : Json(listeners.front().address());
}

}  // namespace

void serve_command(const Arguments& arguments) {
  log::never_block();
  expect_reload_signals();
  Daemon daemon([&] { return read_config(arguments); });
  expect_stop_signal();
  daemon.start();
  if (arguments.json) {
    log::flush();
    const Endpoints& endpoints = daemon.endpoints();
    fmt::println("{}", dump({{"http", address_json(endpoints.http)},
                             {"grpc", address_json(endpoints.grpc)},
                             {"models", daemon.model_names()}}));
    std::fflush(stdout);
  }
  while (wait_for_signal() == SignalRequest::kReload) daemon.reload([](const Reply& /*which is logged*/) {});
  log::info("stopping when the requests in flight are answered");
  daemon.stop();
}

}  // namespace sluice::cli
