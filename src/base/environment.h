#pragma once

#include <cstdlib>
#include <string_view>

namespace sluice {

// Empty if the variable is not set.
inline std::string_view environment_variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace sluice
