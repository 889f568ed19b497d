#pragma once

#include "partitioner/plan.h"

// What a planner learns from other hosts, and what a host tells it.
namespace sluice {

// Times this host's cores for about a second. The result is what `ask_hosts` reads.
std::string describe_this_host();

// Measures those of the options' hosts that are up, one after another. It warns of the others.
std::vector<HostFacts> ask_hosts(const PartitionOptions& options, const RemoteOptions& remote);

// What the options say of a host, or else what it said itself.
Network network_to(const Device& host, const PartitionOptions& options);
std::optional<Speed> speed_of(const Device& host, const PartitionOptions& options);

// The bytes that a device has for weights, state and working memory. kUnlimited if nothing limits them.
double room_on(const Device& device, const PartitionOptions& options);

// Tells each stage its room, since its host may be unable to see its own limit, and a language model how many
// tokens fit.
void record_room(Pipeline& pipeline, const PartitionOptions& options);

}  // namespace sluice
