#pragma once

#include <span>

#include "server/infer_request.h"

namespace sluice {

// A response's body: the text, which is JSON but for metrics, then each tensor's bytes, which are sent from
// where they lie.
struct ResponseBody {
  std::string text;
  std::vector<Tensor> binary;  // numeric
};

// A bound on what encode_response allocates for the outputs' elements.
std::size_t memory_to_encode(std::span<const ReplyOutput> outputs);

ResponseBody encode_response(std::string_view model, std::uint64_t version, std::string_view id,
                             std::span<const ReplyOutput> outputs);

ResponseBody encode_error(std::string_view message);

}  // namespace sluice
