#include "server/http/response_encoder.h"

#include "base/json.h"
#include "base/text.h"
#include "server/http/json_elements.h"
#include "server/servable.h"

namespace sluice {
namespace {

void append_output(const ReplyOutput& output, ResponseBody& body) {
  const auto& [requested, name, tensor] = output;
  std::string& json = body.text;
  json += R"({"name":)";
  write_json_string(name, json);
  json.append(R"(,"datatype":")").append(name_of(tensor.type())).append(R"(","shape":[)");
  for (const std::int64_t size : tensor.shape())
    json.append(json.back() == '[' ? "" : ",").append(fmt::to_string(size));
  json += ']';
  if (requested->shared.region) {
    json += '}';
    return;
  }
  json += ',';
  if (requested->binary) {
    const Tensor& bytes = body.binary.emplace_back(as_binary(tensor));
    fmt::format_to(std::back_inserter(json), R"("parameters":{{"binary_data_size":{}}}}})",
                   bytes.bytes().size());
    return;
  }
  json += R"("data":)";
  try {
    write_json_elements(tensor, json, requested->nan_is_null);
  } catch (const Error& error) {
    fail("output {}: {}", quote(name), error.what());
  }
  json += '}';
}

}  // namespace

std::size_t memory_to_encode(std::span<const ReplyOutput> outputs) {
  constexpr std::size_t kLongestEscape = 6;
  std::size_t bytes = 0;
  for (const auto& [requested, name, tensor] : outputs) {
    const bool is_text = !requested->binary && !requested->shared.region;
    if (!is_numeric(tensor.type())) {
      for (const std::string& text : tensor.elements<std::string>())
        bytes += sizeof(std::uint32_t) + (text.size() * (is_text ? kLongestEscape : 1));
    } else if (is_text) {
      const std::size_t size = is_floating(tensor.type()) ? std::max<std::size_t>(4, size_of(tensor.type()))
                                                          : size_of(tensor.type());
      bytes += tensor.size() * (4 + (3 * size));  // with a sign, a point, an exponent and a comma
    }
  }
  return bytes;
}

ResponseBody encode_response(std::string_view model, std::uint64_t version, std::string_view id,
                             std::span<const ReplyOutput> outputs) {
  ResponseBody body;
  std::string& json = body.text;
  json.reserve(256 * (1 + outputs.size()) + memory_to_encode(outputs));
  json.append(R"({"model_name":")")
      .append(model)
      .append(R"(","model_version":")")
      .append(std::to_string(version))
      .append(R"(",)");
  if (!id.empty()) {
    json += R"("id":)";
    write_json_string(id, json);
    json += ',';
  }
  json += R"("outputs":[)";
  for (const ReplyOutput& output : outputs) {
    if (json.back() != '[') json += ',';
    append_output(output, body);
  }
  json += "]}";
  return body;
}

ResponseBody encode_error(std::string_view message) {
  return {.text = dump({{"error", message}})};
}

}  // namespace sluice
