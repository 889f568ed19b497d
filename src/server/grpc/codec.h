#pragma once

#include <span>

#include "protocol/messages.h"
#include "server/infer_request.h"

// Inference requests and replies as protobuf messages.
namespace sluice {

// About the most that parsing a request from these bytes allocates.
std::size_t memory_to_parse(google::protobuf::io::ZeroCopyInputStream& bytes);

// Takes the raw contents out of the message. Every name, type, shape and size is checked before a tensor is
// made.
InferRequest decode_message(wire::InferRequest& message, const Signature& signature);

// With `streamed`, as the message of a stream.
std::vector<Piece> encode_message(std::string_view model, const std::string& id,
                                  std::span<const ReplyOutput> outputs, bool streamed,
                                  const std::optional<StageReport>& report = {});

std::string encode_stream_error(const std::string& id, std::string_view message);

}  // namespace sluice
