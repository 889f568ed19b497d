#include <fmt/ranges.h>
#include <unistd.h>

#include <thread>

#include "base/environment.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/http_client.h"
#include "cli/report.h"
#include "server/access.h"

namespace sluice::cli {
namespace {

constexpr std::chrono::seconds kStatusPeriod{1};
constexpr std::chrono::seconds kStatusPatience{10};
constexpr std::chrono::hours kReloadPatience{1};

DaemonClient client_of(const Arguments& arguments) {
  const std::string token(trim(environment_variable("SLUICE_TOKEN")));
  return {arguments.url,
          arguments.token_file.empty() ? printable(token) : read_tokens(arguments.token_file).front(),
          arguments.ca_file,
          arguments.plaintext_token || environment_variable("SLUICE_PLAINTEXT_TOKEN") == "1"};
}

Json ask(const DaemonClient& client, std::string_view method, std::string_view path,
         Clock::duration timeout) {
  Json reply = Json::parse(client.call(method, path, timeout), nullptr, false);
  if (!reply.is_object()) fail("{} is not a Sluice daemon", printable(client.url));
  return reply;
}

// The item of that name in an earlier reading's list, or else the item itself.
const Json& earlier_item(const Json& earlier, const Json& item) {
  const auto found =
      std::ranges::find(earlier, item.at("name"), [](const Json& other) { return other.at("name"); });
  return found != earlier.end() ? *found : item;
}

double growth(const Json& before, const Json& now, const char* key) {
  return std::max(0.0, now.at(key).get<double>() - before.at(key).get<double>());
}

double ratio(double part, double whole) {
  return whole > 0 ? part / whole : 0;
}

void add_stage_rates(Json& stage, const Json& before, double seconds) {
  const double busy = growth(before, stage, "busy_seconds");
  const double starved = growth(before, stage, "starved_seconds");
  const double blocked = growth(before, stage, "blocked_seconds");
  const double runs = growth(before, stage, "runs");
  const double all = busy + starved + blocked;
  stage.update({{"rate", ratio(runs, seconds)},
                {"service_ms", 1000 * ratio(busy, runs)},
                {"busy", all > 0 ? busy / all : 1},  // a run that outlasts the period shows in no total
                {"starved", ratio(starved, all)},
                {"blocked", ratio(blocked, all)}});
}

// The daemon gives totals. Rates are over the time between two readings.
Json with_rates(Json status, const Json& earlier) {
  const double seconds = growth(earlier, status, "uptime_seconds");
  for (Json& model : status.at("models")) {
    const Json before = earlier_item(earlier.at("models"), model);
    const double answered = growth(before.at("requests"), model.at("requests"), "ok");
    model.update(
        {{"rate", ratio(answered, seconds)},
         {"refusal_rate", ratio(growth(before.at("requests"), model.at("requests"), "refused"), seconds)},
         {"latency_ms", 1000 * ratio(growth(before, model, "latency_seconds"), answered)},
         {"batch_size", ratio(growth(before, model, "batch_rows"), growth(before, model, "batches"))}});
    for (Json& stage : model.at("stages"))
      add_stage_rates(stage, Json(earlier_item(before.at("stages"), stage)), seconds);
  }
  return status;
}

void print_status(const Json& status) {
  const auto state = [](const Json& item) {
    return item.at("ready") == true ? "ready" : item.at("reason").get<std::string>();
  };
  const auto number = [](const Json& value) { return fmt::format("{:.1f}", value.get<double>()); };
  const auto share = [](const Json& value) { return fmt::format("{:.0f}%", 100 * value.get<double>()); };
  fmt::println("{}", printable(fmt::format("sluice {}: {}; up {:.0f} s, {} resident",
                                           status.at("version").get<std::string>(), state(status),
                                           status.at("uptime_seconds").get<double>(),
                                           format_bytes(status.at("memory_bytes")))));
  std::vector<Row> models{{},
                          {"model", "requests/s", "refused/s", "latency ms", "batch", "waiting", "answered",
                           "restarts", "state"}};
  std::vector<Row> stages{
      {}, {"stage", "site", "device", "runs/s", "service ms", "waiting", "busy", "starved", "blocked"}};
  for (const Json& model : status.at("models")) {
    models.push_back({model.at("name"), number(model.at("rate")), number(model.at("refusal_rate")),
                      number(model.at("latency_ms")), number(model.at("batch_size")),
                      dump(model.at("queue_depth")), dump(model.at("requests").at("ok")),
                      dump(model.value("worker_restarts", 0)), state(model)});
    for (const Json& stage : model.at("stages")) {
      stages.push_back(
          {fmt::format("{}/{}", model.at("name").get<std::string>(), stage.at("name").get<std::string>()),
           stage.value("site", ""), fmt::format("{}", fmt::join(stage.at("devices").get<Row>(), " ")),
           number(stage.at("rate")), fmt::format("{:.3f}", stage.at("service_ms").get<double>()),
           dump(stage.at("queue_depth")), share(stage.at("busy")), share(stage.at("starved")),
           share(stage.at("blocked"))});
      if (const Row lost = stage.value("lost_devices", Row()); !lost.empty())
        stages.back().push_back(fmt::format("lost: {}", fmt::join(lost, " ")));
    }
  }
  print_table("<>>>>>>><", models);
  print_table("<<<>>>>>><", stages);
}

}  // namespace

void status_command(const Arguments& arguments) {
  const DaemonClient client = client_of(arguments);
  const auto read = [&] { return ask(client, "GET", "/sluice/status", kStatusPatience); };
  Json earlier = read();
  do {
    std::this_thread::sleep_for(kStatusPeriod);
    Json now = read();
    const Json status = with_rates(now, earlier);
    earlier = std::move(now);
    if (arguments.json) {
      fmt::println("{}", dump(status, arguments.watch ? -1 : 2));
    } else {
      if (arguments.watch) fmt::print("{}", isatty(STDOUT_FILENO) == 1 ? "\x1b[H\x1b[2J" : "\n");
      print_status(status);
    }
  } while (std::fflush(stdout) == 0 && arguments.watch);
}

void reload_command(const Arguments& arguments) {
  const Json report = ask(client_of(arguments), "POST", "/sluice/reload", kReloadPatience);
  if (report.at("needs_restart") == true) log::warning("some changes under `server` need a restart");
  if (arguments.json) {
    print_json(report);
    return;
  }
  std::vector<Row> rows;
  for (const char* outcome : {"loaded", "removed", "unchanged"}) {
    for (const Json& model : report.at(outcome)) rows.push_back({model, outcome});
  }
  print_table("<<", rows);
}

}  // namespace sluice::cli
