#include "daemon/config.h"

#include <algorithm>

#include "core/files.h"
#include "core/json.h"
#include "core/process.h"
#include "core/quantities.h"
#include "core/text.h"
#include "gpu/devices.h"
#include "pipeline/yaml_value.h"
#include "server/http/tls.h"
#include "server/served_model.h"

namespace sluice {
namespace {

// Reads a value's text with `parse`, whose errors then name the line.
template <typename Parse>
auto parsed(const YamlValue& value, const Parse& parse) {
  const std::string& text = value.text();
  return with_context(value.where().text(), [&] { return parse(text); });
}

// Sets `setting` if the section has the key.
template <typename Setting, typename Parse>
void read_key(const YamlValue& section, std::string_view key, Setting& setting, const Parse& parse) {
  if (const YamlValue* value = section.find(key)) setting = parsed(*value, parse);
}

// YAML 1.1 takes a bare `off` for false, and programs write it back so.
bool says_off(std::string_view text) {
  const std::string word = lower_case(trim(text));
  return word == "off" || word == "false";
}

// Outside the service, as for `sluice check`, credentials are where systemd keeps those of sluice.service.
std::filesystem::path secret_path(const YamlValue& value) {
  std::string_view name = value.text();
  if (!take_prefix(name, "credential:")) return value.path();
  if (name.empty() || name.find('/') != std::string_view::npos)
    fail_at(value.where(), "write credential:NAME, without slashes");
  const std::string_view folder = environment_variable("CREDENTIALS_DIRECTORY");
  return std::filesystem::path(folder.empty() ? "/run/credentials/sluice.service" : folder) / name;
}

TlsFiles read_tls(const YamlValue& tls) {
  tls.expect_keys({"certificate", "key"});
  TlsFiles files{secret_path(tls.at("certificate")), secret_path(tls.at("key"))};
  with_context(tls.where().text(), [&] { make_tls_context(files); });
  return files;
}

ServerLimits read_limits(const YamlValue& server) {
  ServerLimits limits;
  read_key(server, "max_body", limits.max_body, parse_size);
  limits.max_bytes_in_flight = std::max(limits.max_bytes_in_flight, 4 * limits.max_body);
  read_key(server, "max_bytes_in_flight", limits.max_bytes_in_flight, parse_size);
  if (const YamlValue* count = server.find("max_connections")) limits.max_connections = count->count(1);
  read_key(server, "client_timeout", limits.client_timeout, parse_time_limit);
  return limits;
}

ServerConfig read_server(const YamlValue& server) {
  server.expect_keys({"http", "grpc", "control", "tls", "tokens", "allow_remote", "max_body",
                      "max_bytes_in_flight", "max_connections", "client_timeout", "drain_timeout", "cache"});
  ServerConfig config{.grpc_was_chosen = server.find("grpc") != nullptr, .limits = read_limits(server)};
  read_key(server, "http", config.http, parse_endpoint);
  read_key(server, "grpc", config.grpc, parse_endpoint);
  read_key(server, "drain_timeout", config.drain_timeout, parse_duration);
  if (const YamlValue* control = server.find("control")) config.control = control->path();
  if (const YamlValue* tls = server.find("tls")) config.tls = read_tls(*tls);
  if (const YamlValue* cache = server.find("cache"))
    config.cache = says_off(cache->text()) ? "" : cache->path();
  return config;
}

Access read_access(const YamlValue& server) {
  std::vector<std::string> tokens;
  if (const YamlValue* value = server.find("tokens")) {
    const std::filesystem::path file = secret_path(*value);
    tokens = with_context(value->where().text(), [&] { return read_tokens(file); });
  }
  std::set<Privilege> privileges;
  if (const YamlValue* allowed = server.find("allow_remote")) {
    for (const YamlValue& name : allowed->items()) privileges.insert(parsed(name, parse_privilege));
  }
  return {tokens, std::move(privileges)};
}

RemoteOptions read_remote(const YamlValue& remote) {
  remote.expect_keys({"token", "ca", "timeout", "in_flight"});
  RemoteOptions options;
  const auto read_secret = [&](std::string_view key, std::string& setting, const auto& read) {
    const YamlValue* value = remote.find(key);
    if (value == nullptr) return;
    const std::filesystem::path file = secret_path(*value);
    setting = with_context(value->where().text(), [&] { return read(file); });
  };
  read_secret("token", options.token,
              [](const std::filesystem::path& file) { return read_tokens(file).front(); });
  read_secret("ca", options.trusted_certificates, read_certificates);
  read_key(remote, "timeout", options.timeout, parse_time_limit);
  if (const YamlValue* count = remote.find("in_flight")) {
    options.in_flight = count->count(1);
    if (options.in_flight > RemoteOptions::kMostInFlight)
      fail_at(count->where(), "`in_flight` must be at most {}", RemoteOptions::kMostInFlight);
  }
  return options;
}

ModelConfig read_model(const YamlValue& value) {
  value.expect_keys({"source", "devices", "stages", "cuts", "shapes", "sample", "queue", "max_batch",
                     "max_batch_delay", "max_latency", "timeout", "stuck_after", "link", "precision", "stage",
                     "remote"});
  with_context(value.where().text(), [&] { check_model_name(value.name()); });
  ModelConfig model{.name = value.name(), .source = value.at("source").path(), .where = value.where()};
  PartitionOptions& options = model.partition;
  if (const YamlValue* devices = value.find("devices")) {
    options.devices = devices->devices();
    with_context(devices->where().text(), [&] { std::ranges::for_each(options.devices, require_device); });
  }
  if (const YamlValue* stages = value.find("stages")) options.stages = stages->count(1);
  if (const YamlValue* cuts = value.find("cuts")) {
    for (const YamlValue& tensor : cuts->items()) options.cuts.push_back(tensor.text());
  }
  if (const YamlValue* shapes = value.find("shapes")) {
    for (const YamlValue& shape : shapes->entries()) {
      options.sample.shapes[shape.name()] = parsed(shape, parse_shape);
    }
  }
  if (const YamlValue* sample = value.find("sample")) model.sample = sample->path();
  constexpr std::size_t kAsGoodAsAny = std::size_t{1} << 30U;
  if (const YamlValue* queue = value.find("queue")) model.queue = std::min(queue->count(0), kAsGoodAsAny);
  if (const YamlValue* rows = value.find("max_batch")) {
    model.max_batch = std::clamp<std::size_t>(rows->count(0), 1, kAsGoodAsAny);
    model.max_batch_where = rows->where();
  }
  read_key(value, "max_batch_delay", model.max_batch_delay, parse_duration);
  read_key(value, "max_latency", options.max_latency, parse_time_limit);
  if (options.max_latency) options.max_batch = model.max_batch;
  read_key(value, "link", model.opening.link, parse_link_choice);
  read_key(value, "precision", model.opening.precision, parse_precision);
  if (const YamlValue* stage = value.find("stage")) model.opening.stage = stage->text();
  if (const YamlValue* remote = value.find("remote")) model.opening.remote = read_remote(*remote);
  read_key(value, "timeout", model.timeout, parse_time_limit);
  read_key(value, "stuck_after", model.stuck_after, parse_time_limit);
  return model;
}

}  // namespace

std::string ModelConfig::planning_settings() const {
  Json json{devices_json(partition.devices),
            partition.stages.value_or(0),
            partition.cuts,
            partition.max_latency.value_or(Clock::duration()).count(),
            partition.max_batch.value_or(0),
            partition.replicas,
            partition.contiguous};
  for (const auto& [input, shape] : partition.sample.shapes) json.push_back(input + format_shape(shape));
  if (opening.link) json.push_back(name_of(*opening.link));
  if (opening.precision) json.push_back(name_of(*opening.precision));
  if (!opening.stage.empty()) json.push_back("stage " + opening.stage);
  return dump(json) + describe_shapes(partition.sample.tensors);
}

std::string ModelConfig::settings() const {
  return dump({planning_settings(), source, sample, queue, max_batch.value_or(0), max_batch_delay.count(),
               timeout.value_or(Clock::duration()).count(), stuck_after.count(), opening.remote.token,
               opening.remote.trusted_certificates, opening.remote.timeout.count(),
               opening.remote.in_flight});
}

std::filesystem::path ServerConfig::default_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"CACHE_DIRECTORY", ""}, {"XDG_CACHE_HOME", "sluice"}, {"HOME", ".cache/sluice"}}) {
    const std::string_view folder = environment_variable(variable);
    if (!folder.empty()) return std::filesystem::path(split(folder, ':').front()) / below;
  }
  return {};
}

std::optional<ListenAddress> parse_endpoint(std::string_view text) {
  return says_off(text) ? std::nullopt : std::optional(ListenAddress::parse(text));
}

bool is_daemon_file(const std::filesystem::path& file) {
  const std::string extension = extension_of(file);
  if (std::filesystem::is_directory(file) || (extension != ".yaml" && extension != ".yml")) return false;
  const YamlValue root = YamlValue::load(file);
  return root.find("models") != nullptr || root.find("server") != nullptr;
}

DaemonConfig read_daemon_file(const std::filesystem::path& file) {
  const YamlValue root = YamlValue::load(file);
  if (root.find("stages") != nullptr) {
    fail_at(root.where(), "this is a pipeline file; serve it without --config");
  }
  root.expect_keys({"server", "models"});
  DaemonConfig config;
  if (const YamlValue* server = root.find("server")) config = {read_server(*server), read_access(*server)};
  for (const YamlValue& entry : root.at("models").entries()) {
    const YamlValue model = entry.about("model " + quote(entry.name()));
    if (index_of(config.models, model.name())) {
      fail_at(model.where(), "another model has this name; rename one");
    }
    config.models.push_back(read_model(model));
  }
  if (config.models.empty()) fail_at(root.where(), "`models` lists no model");
  return config;
}

}  // namespace sluice
