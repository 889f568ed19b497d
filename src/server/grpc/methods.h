#pragma once

#include "server/service.h"

namespace sluice {

// One of the service's methods. For all but inference, it converts to and from what the Service speaks.
struct Method {
  std::string_view name;
  Operation::Kind kind;
  void (*read)(const std::string& message, Operation& operation) = nullptr;
  std::string (*write)(const Reply& reply) = nullptr;
  bool streams = false;
  std::string (*answer)(const std::string& message) = nullptr;  // in place of the Service
};

// Finds a method by its full path. Null if there is none.
const Method* find_method(std::string_view path);

}  // namespace sluice
