#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <utility>

// Progress and diagnostics, on stderr, one line each. Any thread may log.
namespace sluice::log {

enum class Level : std::uint8_t { kDebug, kInfo, kWarning, kError };

void set_level(Level least);
Level level();
void write(Level level, std::string_view message);

// From now on a thread of its own writes the lines, so that an unread stderr stalls nobody. Call it once.
void never_block();
// Waits up to a second for that thread. An ordinary exit does so by itself.
void flush();

// A client learns of its own mistake, so only a fault of ours is worth a warning.
void failed_request(const std::exception& error);

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace sluice::log
