#include "daemon/config.h"

#include <algorithm>
#include <cmath>

#include "base/environment.h"
#include "base/files.h"
#include "base/quantities.h"
#include "base/text.h"
#include "gpu/stage/devices.h"
#include "pipeline/pipeline_file.h"
#include "pipeline/stage_keys.h"
#include "server/http/tls.h"
#include "server/servable.h"

namespace sluice {
namespace {

// Sets `setting` if the section has the key.
template <typename Setting, typename Parse>
void read_key(const YamlValue& section, std::string_view key, Setting& setting, const Parse& parse) {
  if (const YamlValue* value = section.find(key)) setting = value->parsed(parse);
}

// Fills `map` from the section's mapping of tensors, if it has the key.
template <typename Map, typename Read>
void read_map(const YamlValue& section, std::string_view key, Map& map, const Read& read) {
  const YamlValue* entries = section.find_filled(key);
  if (entries == nullptr) return;
  for (const YamlValue& entry : entries->entries()) {
    if (!map.emplace(entry.name(), read(entry)).second)
      fail_at(entry.where(), "`{}` gives {} twice; remove one", key, quote(entry.name()));
  }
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

template <typename Read>
auto read_secret(const YamlValue& value, const Read& read) {
  const std::filesystem::path file = secret_path(value);
  return with_context(value.where().text(), [&] { return read(file); });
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
  limits.max_bytes_in_flight = default_bytes_in_flight(limits.max_body);
  read_key(server, "max_bytes_in_flight", limits.max_bytes_in_flight, parse_size);
  if (const YamlValue* count = server.find("max_connections")) limits.max_connections = count->count(1);
  read_key(server, "client_timeout", limits.client_timeout, parse_time_limit);
  return limits;
}

ServerConfig read_server(const YamlValue& server) {
  server.expect_keys({"http", "grpc", "control", "tls", "tokens", "allow_remote", "allow_users",
                      "allow_hosts", "allow_origins", "max_body", "max_bytes_in_flight", "max_connections",
                      "client_timeout", "drain_timeout", "cache"});
  ServerConfig config{.grpc_was_chosen = server.find("grpc") != nullptr, .limits = read_limits(server)};
  read_key(server, "http", config.http, parse_endpoint);
  read_key(server, "grpc", config.grpc, parse_endpoint);
  read_key(server, "drain_timeout", config.drain_timeout, parse_duration);
  if (const YamlValue* control = server.find("control")) config.control = control->path();
  if (const YamlValue* tls = server.find_filled("tls")) config.tls = read_tls(*tls);
  if (const YamlValue* cache = server.find("cache"))
    config.cache = says_off(cache->text()) ? "" : cache->path();
  return config;
}

std::string parse_origin(std::string_view text) {
  std::string origin = lower_case(trim(text));
  if (origin.ends_with('/')) origin.pop_back();
  if (origin.find("://") == std::string::npos || std::ranges::count(origin, '/') != 2)
    fail("{} is not the origin of a web page; write it like https://example.org", quote(text));
  return origin;
}

// Written as 32x512, or as a list.
Access read_access(const YamlValue& server) {
  std::vector<std::string> tokens;
  if (const YamlValue* file = server.find_filled("tokens")) tokens = read_secret(*file, read_tokens);
  const auto read_set = [&](std::string_view key, auto& set, const auto& parse) {
    const YamlValue* list = server.find(key);
    for (const YamlValue& item : list != nullptr ? list->items() : std::vector<YamlValue>())
      set.insert(item.parsed(parse));
  };
  Access::Allowed allowed;
  read_set("allow_remote", allowed.remote, parse_privilege);
  read_set("allow_users", allowed.users, parse_user);
  read_set("allow_hosts", allowed.hosts,
           [](std::string_view text) { return lower_case(host_of(trim(text))); });
  read_set("allow_origins", allowed.origins, parse_origin);
  return {tokens, std::move(allowed)};
}

RemoteOptions read_remote(const YamlValue& remote) {
  remote.expect_keys({"token", "plaintext_token", "ca", "timeout", "in_flight"});
  RemoteOptions options;
  if (const YamlValue* token = remote.find_filled("token"))
    options.token = read_secret(*token, read_tokens).front();
  if (const YamlValue* ca = remote.find_filled("ca"))
    options.trusted_certificates = read_secret(*ca, read_certificates);
  if (const YamlValue* word = remote.find("plaintext_token")) options.plaintext_token = word->truth();
  read_key(remote, "timeout", options.timeout, parse_time_limit);
  if (const YamlValue* count = remote.find("in_flight")) {
    options.in_flight = count->count(1);
    if (options.in_flight > RemoteOptions::kMostInFlight)
      fail_at(count->where(), "`in_flight` must be at most {}", RemoteOptions::kMostInFlight);
  }
  return options;
}

RequestLimits read_request_limits(const YamlValue& model) {
  RequestLimits limits;
  read_map(model, "max_shapes", limits.max_shapes, read_shape);
  read_map(model, "ranges", limits.ranges, [](const YamlValue& entry) {
    const std::vector<YamlValue> ends = entry.items();
    if (ends.size() != 2)
      fail_at(entry.where(), "write the range of {} as [LEAST, MOST]", quote(entry.name()));
    return ends[0].parsed(
        [&most = ends[1].text()](std::string_view least) { return ValueRange::parse(least, most); });
  });
  return limits;
}

std::vector<std::string> read_labels(const std::filesystem::path& file) {
  constexpr std::size_t kLargest = std::size_t{64} << 20U;
  const MappedFile mapped(file);
  if (mapped.text().size() > kLargest)
    fail("{} is larger than the limit of {}", file.string(), format_bytes(kLargest));
  const std::string text = decode_text(mapped.text());
  std::vector<std::string> labels;
  for (std::string_view line : split(text, text.find('\n') != std::string::npos ? '\n' : '\r')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    labels.emplace_back(line);
  }
  return labels;
}

Classes read_classes(const YamlValue& model) {
  Classes classes;
  read_map(model, "labels", classes.labels, [](const YamlValue& entry) {
    return with_context(entry.where().text(), [file = entry.path()] { return read_labels(file); });
  });
  if (const YamlValue* word = model.find("batch_axis")) classes.batch_axis = word->truth();
  return classes;
}

double parse_pad_value(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  const auto value = parse_number<double>(word);
  if (!value || std::isnan(*value)) fail("{} is not a number to pad with", quote(text));
  return *value;
}

// One size for every device, or a map of sizes by device.
void read_memory(const YamlValue& model, MemoryLimits& limits) {
  if (const YamlValue* context = model.find("context")) limits.context = context->count(1);
  const YamlValue* memory = model.find_filled("memory");
  if (memory == nullptr) return;
  if (!memory->is_mapping()) return limits.set("", memory->parsed(parse_size));
  for (const YamlValue& entry : memory->entries()) {
    const std::uint64_t bytes = entry.parsed(parse_size);
    with_context(entry.where().text(), [&] { limits.set(entry.name(), bytes); });
  }
}

void read_tolerance(const YamlValue& model, PartitionOptions& options) {
  read_key(model, "tolerance", options.tolerance, parse_tolerance);
  if (const YamlValue* samples = model.find("samples")) options.samples = samples->path();
  if (options.tolerance && options.samples.empty())
    fail_at(model.at("tolerance").where(),
            "`tolerance` needs `samples`, a folder with a .npz file for each of a few real requests");
}

// All but its source.
ModelConfig read_settings(const YamlValue& value) {
  value.expect_keys({"source",
                     "devices",
                     "stages",
                     "cuts",
                     "shapes",
                     "sample",
                     "queue",
                     "max_batch",
                     "max_batch_delay",
                     "max_latency",
                     "timeout",
                     "stuck_after",
                     "link",
                     "precision",
                     "engine",
                     "flush_underflow",
                     "cuda_graphs",
                     "order_by_events",
                     "tolerance",
                     "samples",
                     "stage",
                     "remote",
                     "site",
                     "max_memory",
                     "max_shapes",
                     "ranges",
                     "rows_independent",
                     "versions",
                     "labels",
                     "batch_axis",
                     "pad",
                     "operators",
                     "state",
                     "max_sequences",
                     "sequence_timeout",
                     "max_state",
                     "memory",
                     "context"});
  with_context(value.where().text(), [&] { check_model_name(value.name()); });
  ModelConfig model{.name = value.name(), .classes = read_classes(value), .where = value.where()};
  PartitionOptions& options = model.partition;
  if (const YamlValue* devices = value.find("devices")) {
    options.devices = read_devices(*devices);
    for (const Device& device : options.devices) {
      if (!device.is_gpu())  // only a worker loads a GPU's driver
        with_context(devices->where().text(), [&] { require_device(device); });
    }
  }
  if (const YamlValue* stages = value.find("stages")) options.stages = stages->count(1);
  if (const YamlValue* cuts = value.find("cuts")) {
    for (const YamlValue& tensor : cuts->items()) options.cuts.push_back(tensor.text());
  }
  options.sample.shapes = model.opening.shapes = read_shapes(value);
  if (const YamlValue* sample = value.find("sample")) model.sample = sample->path();
  constexpr std::size_t kAsGoodAsAny = std::size_t{1} << 30U;
  if (const YamlValue* queue = value.find("queue")) model.queue = std::min(queue->count(0), kAsGoodAsAny);
  if (const YamlValue* rows = value.find("max_batch")) {
    model.max_batch = std::clamp<std::size_t>(rows->count(0), 1, kAsGoodAsAny);
    model.max_batch_where = rows->where();
  }
  if (const YamlValue* word = value.find("rows_independent")) model.opening.rows_independent = word->truth();
  read_key(value, "max_batch_delay", model.max_batch_delay, parse_duration);
  read_key(value, "max_latency", options.max_latency, parse_time_limit);
  if (options.max_latency) options.max_batch = model.max_batch;
  read_key(value, "link", model.opening.link, parse_link_choice);
  model.opening.compute = read_compute(value);
  read_tolerance(value, options);
  if (const YamlValue* stage = value.find("stage")) model.opening.stage = stage->text();
  if (const YamlValue* remote = value.find("remote")) model.opening.remote = read_remote(*remote);
  read_key(value, "site", model.inline_budget, parse_site);
  if (const YamlValue* most = value.find_filled("max_memory")) model.max_memory = most->parsed(parse_size);
  model.limits = read_request_limits(value);
  read_key(value, "timeout", model.timeout, parse_time_limit);
  read_key(value, "stuck_after", model.stuck_after, parse_time_limit);
  read_map(value, "pad", model.pad, [](const YamlValue& entry) { return entry.parsed(parse_pad_value); });
  read_map(value, "state", model.opening.state, [](const YamlValue& entry) { return entry.text(); });
  SequenceLimits& sequences = model.sequences.emplace();
  if (const YamlValue* most = value.find("max_sequences"))
    options.memory.sequences = sequences.max_sequences = most->count(1);
  read_memory(value, options.memory);
  read_key(value, "sequence_timeout", sequences.timeout, parse_time_limit);
  read_key(value, "max_state", model.max_state, parse_size);
  if (const YamlValue* libraries = value.find("operators")) {
    for (const YamlValue& library : libraries->items()) model.opening.operators.push_back(library.path());
  }
  return model;
}

ServedModel read_model(const YamlValue& value) {
  const ModelConfig settings = read_settings(value);
  ServedModel model{value.name()};
  const YamlValue* versions = value.find("versions");
  if (versions == nullptr) {
    model.versions.emplace_back(settings).source = value.at("source").path();
    return model;
  }
  if (value.find("source") != nullptr || versions->entries().empty())
    fail_at(versions->where(), "give either `source`, or `versions` such as {{1: old.onnx, 2: new.onnx}}");
  for (const YamlValue& entry : versions->entries()) {
    const auto number = parse_number<std::uint64_t>(entry.name());
    if (!number) fail_at(entry.where(), "a version is a whole number, not {}", quote(entry.name()));
    if (std::ranges::any_of(model.versions,
                            [&](const ModelConfig& each) { return each.version.number == *number; }))
      fail_at(entry.where(), "version {} is given twice; remove one", *number);
    ModelConfig& version = model.versions.emplace_back(settings);
    version.version = {*number, true};
    version.source = entry.path();
    version.where = entry.where();
  }
  return model;
}

}  // namespace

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
