#pragma once

#include "server/infer_request.h"
#include "server/model_set.h"

namespace sluice {

// A response's body: the JSON, then each tensor's bytes, which are sent from where they lie.
struct ResponseBody {
  std::string json;
  std::vector<Tensor> binary;  // numeric
};

ResponseBody encode_response(const ServedModel& model, const InferRequest& request,
                             const std::vector<Tensor>& outputs);

ResponseBody encode_error(std::string_view message);

}  // namespace sluice
