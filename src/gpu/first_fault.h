#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "base/mutex.h"

namespace sluice::gpu {

// Keeps a driver's first fatal fault. Thread-safe.
class FirstFault {
 public:
  [[noreturn]] void raise(const std::string& message) {
    const Lock lock(mutex_);
    if (!message_) message_ = message;
    throw std::runtime_error(message);
  }

  std::optional<std::string> message() const {
    const Lock lock(mutex_);
    return message_;
  }

 private:
  mutable Mutex mutex_;
  std::optional<std::string> message_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice::gpu
