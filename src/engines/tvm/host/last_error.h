#pragma once

#include <string>

namespace sluice::tvm {

// Why the last kernel or task on this thread failed.
inline std::string& last_error() {
  thread_local std::string message;
  return message;
}

}  // namespace sluice::tvm
