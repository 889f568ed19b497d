#pragma once

#include "partitioner/partition.h"
#include "runtime/launch.h"
#include "server/http/http_server.h"

namespace sluice {

struct ModelConfig {
  std::string name;
  std::filesystem::path source;
  PartitionOptions partition;
  std::size_t queue = kDefaultQueueLimit;
  std::optional<Location> where;  // absent if it came from the command line
};

struct DaemonConfig {
  HttpOptions http;
  std::vector<ModelConfig> models;
};

// Whether this is a YAML file with a daemon file's keys.
bool is_daemon_file(const std::filesystem::path& file);

// Checks the file itself, but does not open the models.
DaemonConfig read_daemon_file(const std::filesystem::path& file);

}  // namespace sluice
