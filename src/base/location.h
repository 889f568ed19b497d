#pragma once

#include <string>

#include "base/error.h"

namespace sluice {

// Where a user wrote something, for messages.
struct Location {
  std::string file;
  int line = 0;         // from 1; 0 if it was not read from a line
  std::string subject;  // such as "stage 'second'"

  std::string text() const {
    return file + (line > 0 ? fmt::format(":{}", line) : "") + (subject.empty() ? "" : ": " + subject);
  }
};

template <typename... Args>
[[noreturn]] void fail_at(const Location& where, fmt::format_string<Args...> format, Args&&... args) {
  fail("{}: {}", where.text(), fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace sluice
