#include <cstdio>

#include "core/log.h"
#include "core/text.h"
#include "daemon/daemon.h"
#include "daemon/signals.h"
#include "pipeline/bundle.h"
#include "tools/cli/commands.h"
#include "tools/cli/report.h"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

// A file's name without its extension, or a bundle's folder's.
std::string default_name(const fs::path& source) {
  fs::path path = fs::absolute(source).lexically_normal();
  if (!path.has_filename() || path.filename() == kBundleManifest) path = path.parent_path();
  return fs::is_directory(path) ? path.filename() : path.stem();
}

DaemonConfig config_from_flags(const Arguments& arguments) {
  if (arguments.source.empty()) fail(ErrorCode::kUsage, "serve needs a SOURCE or --config FILE");
  if (is_daemon_file(arguments.source)) {
    fail(ErrorCode::kUsage, "{} is a daemon file; pass it with --config", arguments.source);
  }
  ModelConfig model{.name = arguments.name.empty() ? default_name(arguments.source) : arguments.name,
                    .source = arguments.source,
                    .partition = partition_options(arguments),
                    .queue = arguments.queue.value_or(kDefaultQueueLimit)};
  parse_flag("--name", [&] { check_model_name(model.name); });
  return {.models = {std::move(model)}};
}

}  // namespace

void serve_command(const Arguments& arguments) {
  DaemonConfig config =
      arguments.config.empty() ? config_from_flags(arguments) : read_daemon_file(arguments.config);
  if (!arguments.http.empty()) {
    config.http.address = parse_flag("--http", [&] { return ListenAddress::parse(arguments.http); });
  }
  if (!arguments.grpc.empty()) log::warning("--grpc has no effect: this version serves HTTP only");

  Daemon daemon(config);
  expect_stop_signal();
  daemon.start();
  log::info("serving on http://{}", daemon.http_address());
  if (arguments.json) {
    fmt::println("{}", dump({{"http", daemon.http_address()}, {"models", names_of(config.models)}}));
    std::fflush(stdout);
  }
  wait_for_stop();
  log::info("stopping when the requests in flight are answered");
}

}  // namespace sluice::cli
