#include "daemon/config.h"

#include <algorithm>

#include "core/files.h"
#include "core/log.h"
#include "core/text.h"
#include "pipeline/yaml_value.h"

namespace sluice {
namespace {

// Reads a value's text with `parse`, whose errors then name the line.
template <typename Parse>
auto parsed(const YamlValue& value, const Parse& parse) {
  const std::string& text = value.text();
  return with_context(value.where().text(), [&] { return parse(text); });
}

std::size_t parse_size(std::string_view text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const std::string unit = lower_case(trim(text.substr(digits)));
  const std::size_t count = parse_number<std::uint32_t>(text.substr(0, digits)).value_or(0);
  for (const auto& [name, factor] : {std::pair{"", 1},
                                     {"b", 1},
                                     {"kib", 1 << 10},
                                     {"mib", 1 << 20},
                                     {"gib", 1 << 30},
                                     {"kb", 1'000},
                                     {"mb", 1'000'000},
                                     {"gb", 1'000'000'000}}) {
    if (unit == name && count > 0) return count * factor;
  }
  fail("{} is not a size; write it like 64MiB", quote(text));
}

void warn_if_set(const YamlValue& section, std::string_view key, std::string_view why) {
  if (const YamlValue* value = section.find(key)) {
    log::warning("{}: {} has no effect: {}", value->where().text(), quote(key), why);
  }
}

HttpOptions read_server(const YamlValue& server) {
  server.expect_keys({"http", "grpc", "max_body"});
  HttpOptions options;
  if (const YamlValue* http = server.find("http")) options.address = parsed(*http, ListenAddress::parse);
  if (const YamlValue* limit = server.find("max_body")) options.max_body = parsed(*limit, parse_size);
  warn_if_set(server, "grpc", "this version serves HTTP only");
  return options;
}

ModelConfig read_model(const YamlValue& value) {
  value.expect_keys(
      {"source", "devices", "stages", "cuts", "shapes", "queue", "max_batch", "max_batch_delay"});
  with_context(value.where().text(), [&] { check_model_name(value.name()); });
  ModelConfig model{.name = value.name(), .source = value.at("source").path(), .where = value.where()};
  PartitionOptions& options = model.partition;
  if (const YamlValue* devices = value.find("devices")) {
    options.devices = devices->devices();
    with_context(devices->where().text(),
                 [&] { std::ranges::for_each(options.devices, &Device::require_available); });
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
  if (const YamlValue* queue = value.find("queue")) model.queue = queue->count(0);
  for (const char* key : {"max_batch", "max_batch_delay"}) {
    warn_if_set(value, key, "this version runs each request alone");
  }
  return model;
}

}  // namespace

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
  if (const YamlValue* server = root.find("server")) config.http = read_server(*server);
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
