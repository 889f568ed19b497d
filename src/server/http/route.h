#pragma once

#include <string_view>

#include "server/service.h"

namespace sluice {

struct Route {
  Operation operation;
  bool posts = false;  // the route takes POST; otherwise GET and HEAD
};

// Reads a request's target. Throws kNotFound.
Route parse_route(std::string_view target);

}  // namespace sluice
