#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace sluice {

// Decides the HTTP status or the exit code that an error gets.
enum class ErrorCode : std::uint8_t {
  kInvalid,
  kUsage,
  kNotFound,
  kAlreadyExists,
  kUnauthenticated,
  kForbidden,
  kTooLarge,
  kOverloaded,   // there is no room just now
  kUnavailable,  // what was asked for is stopping or unloaded
  kDeadline,
  kCancelled,
  kInternal,
};

// A failure whose message is fit to show to a user as it is.
class Error : public std::exception {
 public:
  Error(ErrorCode code, const std::string& message)
      : message_(std::make_shared<const std::string>(message)), code_(code) {}
  Error(const Error&) = default;  // and no moves, which would leave one without its message
  Error& operator=(const Error&) = default;

  const char* what() const noexcept override { return message_->c_str(); }
  ErrorCode code() const { return code_; }

 private:
  std::shared_ptr<const std::string> message_;  // TSan cannot see how a runtime_error shares its own
  ErrorCode code_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::kInvalid, format, std::forward<Args>(args)...);
}

inline ErrorCode code_of(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? error->code() : ErrorCode::kInternal;
}

inline Error as_error(const std::exception& exception) {
  return {code_of(exception), exception.what()};
}

// Calls `function`, and puts "context: " before the message of anything that it throws.
template <typename Function>
decltype(auto) with_context(const std::string& context, Function&& function) {
  try {
    return std::forward<Function>(function)();
  } catch (const std::exception& exception) {
    fail(code_of(exception), "{}: {}", context, exception.what());
  }
}

}  // namespace sluice
