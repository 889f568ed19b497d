#pragma once

#include <fmt/format.h>

#include <boost/beast/http/status.hpp>

#include "server/http/response_encoder.h"

namespace sluice {

inline constexpr std::string_view kJsonLengthHeader = "Inference-Header-Content-Length";

struct Response {
  boost::beast::http::status status = boost::beast::http::status::ok;
  ResponseBody body;
  std::string headers;  // whole lines
  std::string_view type = "application/json";
  bool streams = false;  // its body follows in parts

  static Response failure(const std::exception& error);

  // Lets the pages of this origin read it, and send what a client of the protocol does.
  void share_with(std::string_view origin);

  // The status line and the header, for a body of `size` bytes.
  fmt::basic_memory_buffer<char, 256> head(std::size_t size, bool keep_alive) const;
};

}  // namespace sluice
