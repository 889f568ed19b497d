#include "server/http/response.h"

#include <fmt/chrono.h>

#include "base/log.h"

namespace sluice {
namespace {

namespace http = boost::beast::http;

http::status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalid:
    case ErrorCode::kUsage:
    case ErrorCode::kAlreadyExists:
    case ErrorCode::kCancelled: return http::status::bad_request;
    case ErrorCode::kUnauthenticated: return http::status::unauthorized;
    case ErrorCode::kForbidden: return http::status::forbidden;
    case ErrorCode::kNotFound: return http::status::not_found;
    case ErrorCode::kTooLarge: return http::status::payload_too_large;
    case ErrorCode::kOverloaded:
    case ErrorCode::kUnavailable: return http::status::service_unavailable;
    case ErrorCode::kDeadline: return http::status::gateway_timeout;
    case ErrorCode::kInternal: break;
  }
  return http::status::internal_server_error;
}

const std::string& date_now() {
  thread_local std::time_t written_at = 0;
  thread_local std::string date;
  if (const std::time_t now = std::time(nullptr); std::exchange(written_at, now) != now) {
    date.clear();
    fmt::format_to(std::back_inserter(date), "{:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(now));
  }
  return date;
}

}  // namespace

Response Response::failure(const std::exception& error) {
  log::failed_request(error);
  return {status_of(code_of(error)), encode_error(error.what()),
          code_of(error) == ErrorCode::kUnauthenticated ? "WWW-Authenticate: Bearer\r\n" : ""};
}

void Response::share_with(std::string_view origin) {
  headers += fmt::format(
      "Access-Control-Allow-Origin: {0}\r\nVary: Origin\r\nAccess-Control-Expose-Headers: {1}\r\n"
      "Access-Control-Allow-Headers: Authorization, Content-Encoding, Content-Type, {1}\r\n",
      origin, kJsonLengthHeader);
}

fmt::basic_memory_buffer<char, 256> Response::head(std::size_t size, bool keep_alive) const {
  fmt::basic_memory_buffer<char, 256> text;
  const auto add = [&](const auto&... parts) { (text.append(std::string_view(parts)), ...); };
  const auto digits = [](std::size_t number) { return fmt::to_string(number); };
  add("HTTP/1.1 ", digits(static_cast<std::size_t>(status)), " ", http::obsolete_reason(status));
  if (!streams) add("\r\nContent-Length: ", digits(size));
  add("\r\nContent-Type: ", body.binary.empty() ? type : "application/octet-stream", "\r\nDate: ", date_now(),
      "\r\n");
  if (!body.binary.empty()) add(kJsonLengthHeader, ": ", digits(body.text.size()), "\r\n");
  add(headers, "Connection: ", keep_alive ? "keep-alive" : "close", "\r\n\r\n");
  return text;
}

}  // namespace sluice
