#pragma once

#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

namespace sluice::gpu {

// Keeps a driver's first fatal fault. Thread-safe.
class FirstFault {
 public:
  [[noreturn]] void raise(const std::string& message) {
    const std::scoped_lock lock(mutex_);
    if (!message_) message_ = message;
    throw std::runtime_error(message);
  }

  std::optional<std::string> message() const {
    const std::scoped_lock lock(mutex_);
    return message_;
  }

 private:
  mutable std::mutex mutex_;
  std::optional<std::string> message_;
};

}  // namespace sluice::gpu
