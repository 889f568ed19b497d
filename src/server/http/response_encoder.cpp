#include "server/http/response_encoder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "core/json.h"
#include "core/text.h"
#include "server/classification.h"
#include "server/http/json_elements.h"

namespace sluice {
namespace {

// Each element as its length and its bytes.
Tensor join_strings(const Tensor& tensor) {
  std::size_t size = 0;
  for (const std::string& text : tensor.elements<std::string>()) size += sizeof(std::uint32_t) + text.size();
  Tensor joined = Tensor::allocate(DataType::kUint8, {static_cast<std::int64_t>(size)});
  char* out = joined.elements<char>().data();
  for (const std::string& text : tensor.elements<std::string>()) {
    const auto length = static_cast<std::uint32_t>(text.size());
    std::memcpy(out, &length, sizeof length);
    out = std::ranges::copy(text, out + sizeof length).out;
  }
  return joined;
}

void append_output(const std::string& name, const Tensor& tensor, bool binary, ResponseBody& body) {
  std::string& json = body.json;
  json += R"({"name":)";
  write_json_string(name, json);
  fmt::format_to(std::back_inserter(json), R"(,"datatype":"{}","shape":[{}],)", name_of(tensor.type()),
                 fmt::join(tensor.shape(), ","));
  if (binary) {
    const Tensor& bytes = body.binary.emplace_back(is_numeric(tensor.type()) ? tensor : join_strings(tensor));
    fmt::format_to(std::back_inserter(json), R"("parameters":{{"binary_data_size":{}}}}})",
                   bytes.bytes().size());
    return;
  }
  json += R"("data":)";
  try {
    write_json_elements(tensor, json);
  } catch (const Error& error) {
    fail("output {}: {}", quote(name), error.what());
  }
  json += '}';
}

}  // namespace

ResponseBody encode_response(const ServedModel& model, const InferRequest& request,
                             const std::vector<Tensor>& outputs) {
  ResponseBody body;
  std::string& json = body.json;
  json.reserve(512);
  fmt::format_to(std::back_inserter(json), R"({{"model_name":"{}","model_version":"{}",)", model.name,
                 kModelVersion);
  if (!request.id.empty()) {
    json += R"("id":)";
    write_json_string(request.id, json);
    json += ',';
  }
  json += R"("outputs":[)";
  for (const auto& [index, binary, top_classes] : request.outputs) {
    const Tensor& tensor = outputs[index];
    if (!tensor.present()) continue;  // an optional output that holds nothing
    if (json.back() != '[') json += ',';
    append_output(model.signature.outputs[index].name,
                  top_classes > 0 ? classify(tensor, top_classes) : tensor, binary, body);
  }
  json += "]}";
  return body;
}

ResponseBody encode_error(std::string_view message) {
  return {.json = dump({{"error", message}})};
}

}  // namespace sluice
