#pragma once

#include <nlohmann/json.hpp>

namespace sluice {

using Json = nlohmann::ordered_json;

// Users' names may hold invalid UTF-8, which the default dump would throw on.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace sluice
