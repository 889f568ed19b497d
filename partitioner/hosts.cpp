#include "partitioner/hosts.h"

#include <future>

#include "base/json_value.h"
#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "platform/machine.h"
#include "sites/remote/survey.h"

namespace sluice {
namespace {

// A daemon and its worker, and the copies that are made while a stage loads.
constexpr double kBytesOfSluiceItself = 128U << 20U;
constexpr double kReservedShareOfHost = 0.05;

const HostFacts* facts_of(const Device& host, const PartitionOptions& options) {
  const auto found = std::ranges::find(options.hosts, host, &HostFacts::device);
  return found != options.hosts.end() ? &*found : nullptr;
}

HostFacts measure_host(const Device& host, const RemoteOptions& remote) {
  const remote::Survey survey = remote::survey(host, remote);
  const JsonValue report = JsonValue::parse(survey.report);
  const HostFacts facts{host,
                        report.at("cores").as_size(),
                        report.at("memory_bytes").as_size(),
                        {report.at("flops").as_double(), report.at("bytes_per_second").as_double()},
                        {survey.bytes_per_second, survey.delay}};
  if (std::min({facts.speed.flops, facts.speed.bytes_per_second, survey.bytes_per_second}) <= 0)
    fail("it reports no speed");
  return facts;
}

}  // namespace

std::string describe_this_host() {
  const Speed speed = time_cores(Device());
  return dump({{"cores", usable_cpus().size()},
               {"memory_bytes", usable_memory_bytes()},
               {"flops", speed.flops},
               {"bytes_per_second", speed.bytes_per_second}});
}

std::vector<HostFacts> ask_hosts(const PartitionOptions& options, const RemoteOptions& remote) {
  const std::vector<Device> hosts = hosts_among(options.devices);
  std::vector<std::future<void>> greetings;  // at once, so that hosts that are down cost one time-out in all
  for (const Device& host : hosts)
    greetings.push_back(std::async(std::launch::async, remote::require_sluice_at, host, remote));
  std::vector<HostFacts> facts;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    try {
      greetings[i].get();
      log::info("measuring {}", hosts[i].name());
      facts.push_back(measure_host(hosts[i], remote));
    } catch (const Error& error) {
      log::warning(
          "{} is taken to be as fast as this host; run `sluice serve --empty` there to have it measured: {}",
          hosts[i].name(), error.what());
    }
  }
  return facts;
}

Network network_to(const Device& host, const PartitionOptions& options) {
  const HostFacts* facts = facts_of(host, options);
  const Network found = facts != nullptr ? facts->network : Network();
  return {options.bytes_per_second.value_or(found.bytes_per_second), options.delay.value_or(found.delay)};
}

std::optional<Speed> speed_of(const Device& host, const PartitionOptions& options) {
  const HostFacts* facts = facts_of(host, options);
  return facts != nullptr ? std::optional(facts->speed) : std::nullopt;
}

double room_on(const Device& device, const PartitionOptions& options) {
  if (const auto given = options.memory.of(device)) return static_cast<double>(*given);
  const HostFacts* facts = facts_of(device, options);
  if (facts == nullptr) return kUnlimited;
  return std::max(
      1.0, ((1 - kReservedShareOfHost) * static_cast<double>(facts->memory_bytes)) - kBytesOfSluiceItself);
}

void record_room(Pipeline& pipeline, const PartitionOptions& options) {
  for (std::size_t index = 0; index < pipeline.stages.size(); ++index) {
    Stage& stage = pipeline.stages[index];
    double room = kUnlimited;
    for (const Device& device : stage.devices) room = std::min(room, room_on(device, options));
    if (room == kUnlimited) continue;
    const auto bytes = static_cast<std::uint64_t>(room);
    stage.memory = bytes;
    const std::uint64_t left = bytes - std::min(bytes, stage.model->weight_bytes());
    if (const std::uint64_t each = pipeline.language ? token_bytes_of(pipeline, index) : 0;
        each > 0 && pipeline.language)
      pipeline.language->cache_tokens =
          std::min(pipeline.language->cache_tokens.value_or(SIZE_MAX), left / each);
  }
}

}  // namespace sluice
