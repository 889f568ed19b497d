#pragma once

#include <span>

#include "protocol/messages.h"
#include "server/infer_request.h"

// Inference requests and replies as protobuf messages.
namespace sluice {

// About the most that parsing a request from these bytes allocates.
std::size_t memory_to_parse(google::protobuf::io::ZeroCopyInputStream& bytes);

// A bound on the strings that decode_message makes for a message of this size.
std::size_t memory_of_strings(const wire::InferRequest& message, std::size_t size);

// Leaves out the raw contents, which decode_message reads once the model is known.
wire::InferRequest parse_without_raw_contents(google::protobuf::io::ZeroCopyInputStream& bytes);

SequenceTag sequence_of(const wire::InferRequest& message);

// `bytes` are the whole message again. Its raw contents go from there straight into buffers of the pool.
// Every name, type, shape and size is checked before a tensor is made.
InferRequest decode_message(const wire::InferRequest& message,
                            google::protobuf::io::ZeroCopyInputStream& bytes, const Signature& signature,
                            BufferPool& pool);

// `streamed` wraps the reply in the message of a stream.
std::vector<Piece> encode_message(std::string_view model, std::uint64_t version, const std::string& id,
                                  std::span<const ReplyOutput> outputs, bool streamed);

std::string encode_stream_error(const std::string& id, std::string_view message);

}  // namespace sluice
