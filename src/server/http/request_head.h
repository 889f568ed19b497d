#pragma once

#include <boost/beast/http/message.hpp>

#include "server/service.h"

namespace sluice {

// What a request's header says of where it comes from.
struct RequestHead {
  Caller caller;
  std::string_view path;
  std::string_view host;       // with its port
  std::string_view origin;     // of the web page that sent it, if any
  bool is_cross_site = false;  // a browser says so, and its user did not follow a link

  // Throws if the header breaks HTTP's rules. The result refers to it.
  static RequestHead read(const boost::beast::http::request_header<>& header, const Client& client);

  // Throws kForbidden for a web page or a host name that the daemon's file does not allow. Any page can send
  // a request to loopback, and one whose own name then resolves there can read the answer.
  // Returns whether it is from another site's page that is allowed.
  bool check_site(const Service& service);
};

}  // namespace sluice
