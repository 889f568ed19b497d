#include "server/http/request_head.h"

#include "base/text.h"

namespace sluice {
namespace {

namespace http = boost::beast::http;
using boost::beast::iequals;

// Removes "http://" or "https://" and the authority after it, and returns that. Empty if it has neither.
std::string_view take_authority(std::string_view& url) {
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (!iequals(url.substr(0, scheme.size()), scheme)) continue;
    url.remove_prefix(scheme.size());
    const std::string_view authority = url.substr(0, url.find_first_of("/?"));
    url.remove_prefix(authority.size());
    return authority;
  }
  return {};
}

}  // namespace

RequestHead RequestHead::read(const http::request_header<>& header, const Client& client) {
  // nginx speaks HTTP/1.0 to what it is a proxy for, and adds no header unless it is told to.
  RequestHead head{.caller = {&client, header.version() < 11}, .path = header.target()};
  int hosts = 0;
  bool navigates = false;
  for (const auto& field : header) {
    const std::string_view name = field.name_string();
    if (field.name() == http::field::host) {
      ++hosts;
      head.host = field.value();
    } else if (field.name() == http::field::authorization) {
      head.caller.authorization = field.value();
    } else if (field.name() == http::field::origin) {
      head.origin = field.value();
    } else if (iequals(name, "sec-fetch-site")) {
      head.is_cross_site = field.value() == "cross-site" || field.value() == "same-site";
    } else if (iequals(name, "sec-fetch-dest")) {
      navigates = field.value() == "document";
    }
    head.caller.is_forwarded |= is_forwarding_header(name);
  }
  if (hosts > 1 || (hosts == 0 && header.version() >= 11)) fail("an HTTP/1.1 request needs one Host header");
  if (const std::string_view authority = take_authority(head.path); !authority.empty()) head.host = authority;
  head.is_cross_site &= !navigates;
  return head;
}

bool RequestHead::check_site(const Service& service) {
  const Client& client = *caller.client;
  if (client.door() == Client::Door::kControl) return false;
  const std::string_view name = host_of(host);
  if (client.is_local() && !name.empty() && !is_numeric_host(name) && !service.access()->knows_host(name)) {
    if (client.door() == Client::Door::kLoopback) {
      fail(ErrorCode::kForbidden, "this daemon is not known as {}; its `allow_hosts` can add that name",
           quote(name));
    }
    caller.is_forwarded = true;
  }
  std::string_view rest = origin;
  if (origin.empty() ? !is_cross_site : iequals(take_authority(rest), host)) return false;
  const auto access = service.access();
  if (!origin.empty() && access->allows_origin(origin)) return true;
  if (client.door() == Client::Door::kOpen && access->needs_token()) return false;  // which no page has
  fail(ErrorCode::kForbidden, "web pages may not call this daemon; its `allow_origins` can admit {}",
       origin.empty() ? "some" : quote(origin));
}

}  // namespace sluice
