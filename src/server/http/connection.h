#pragma once

#include "server/http/channel.h"
#include "server/model_set.h"

namespace sluice {

// Answers a client's requests in order, until it leaves or the channel is drained.
Task<> serve_connection(Channel& channel, const ModelSet& models, std::size_t max_body);

}  // namespace sluice
