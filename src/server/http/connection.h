#pragma once

#include "server/http/channel.h"
#include "server/service.h"

namespace sluice {

// Answers a client's requests in order, until it leaves or the channel is drained.
Task<> serve_connection(Channel& channel, Service& service);

}  // namespace sluice
