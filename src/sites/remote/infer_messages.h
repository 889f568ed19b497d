#pragma once

#include "sites/remote/host.h"

// A run as messages: those of a link, and the protocol's own.
namespace sluice::remote {

Frame encode_order(const Contract& contract, const Host::Order& order, const RunContext& context);

std::vector<Piece> encode_request(const Contract& contract, std::span<const Tensor> inputs,
                                  const RunContext& context);

// Each throws unless every wanted output is there and fits its spec.
void decode_result(FrameReader& reply, const Contract& contract, const std::set<std::size_t>& withheld,
                   std::span<Tensor> outputs);
void decode_reply(grpc::ByteBuffer& bytes, const Contract& contract, std::span<Tensor> outputs);

}  // namespace sluice::remote
