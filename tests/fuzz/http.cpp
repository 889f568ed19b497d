#include <algorithm>

#include "server/http/inflate.h"
#include "server/http/request_decoder.h"
#include "server/http/route.h"
#include "server/openai.h"
#include "tests/fuzz/request_signature.h"

// The bytes are a target, a compressed body, one of OpenAI's requests, and a request's JSON with its binary
// part after the first NUL.
void sluice::fuzz::try_input(std::string_view bytes) {
  unless_refused([&] { return parse_route(bytes); });
  unless_refused([&] { return inflate_body(bytes, 1U << 18U, [](std::size_t /*bytes*/) {}); });
  for (const bool is_chat : {false, true})
    unless_refused([&] { return openai::parse_request(bytes, is_chat); });

  const std::string_view json = bytes.substr(0, bytes.find('\0'));
  std::string_view binary = bytes.substr(std::min(json.size() + 1, bytes.size()));
  std::vector<char> padded(json.size() + kJsonPadding);
  std::ranges::copy(json, padded.begin());
  const auto request = unless_refused([&] {
    DecodedRequest decoded = decode_request({padded.data(), json.size()}, binary.size(), request_signature());
    for (const BinaryInput& input : decoded.binary_inputs) {
      require(input.size <= binary.size());
      const auto own = std::make_shared<std::string>(binary.substr(0, input.size));
      binary.remove_prefix(input.size);
      decoded.request.inputs[input.index] =
          adopt_binary_input(input, request_signature().inputs[input.index], {own, own->data()});
    }
    return decoded.request;
  });
  if (request) check_request(*request);
}
