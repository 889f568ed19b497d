#pragma once

#include "protocol/messages.h"
#include "sites/remote/remote.h"

namespace sluice::remote {

std::vector<Piece> encode_request(const Contract& contract, std::span<const Tensor> inputs,
                                  const RunContext& context);

// Takes the raw contents out of the reply. Throws unless each wanted output is there and fits its spec.
void decode_reply(wire::InferResponse& reply, const Contract& contract, std::span<Tensor> outputs);

// One of the times that a far Sluice adds to its reply.
std::optional<Clock::duration> reported_time(const wire::InferResponse& reply, const char* key);

std::string_view reported_checksum(const wire::InferResponse& reply);

}  // namespace sluice::remote
