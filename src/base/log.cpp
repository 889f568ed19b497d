#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"

namespace sluice::log {
namespace {

// The variable is inherited by programs whose stderr leads elsewhere.
bool logs_to_journal() {
  static const bool answer = [] {
    struct stat status{};
    return fstat(STDERR_FILENO, &status) == 0 &&
           environment_variable("JOURNAL_STREAM") == fmt::format("{}:{}", status.st_dev, status.st_ino);
  }();
  return answer;
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("sluice", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern(logs_to_journal() ? "%v" : "%^%l%$: %v");
    made.set_level(spdlog::level::debug);
    return made;
  }();
  return instance;
}

std::atomic<Level> least_level = Level::kInfo;

}  // namespace

void set_level(Level least) {
  least_level.store(least);
}

Level level() {
  return least_level.load();
}

void write(Level level, std::string_view message) {
  if (level < least_level.load()) return;
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  constexpr std::array kPriorities{"<7>", "<6>", "<4>", "<3>"};
  const auto index = static_cast<std::size_t>(level);
  logger().log(kLevels.at(index),
               (logs_to_journal() ? kPriorities.at(index) : "") + printable(trim(message)));
}

void failed_request(const std::exception& error) {
  write(code_of(error) == ErrorCode::kInternal ? Level::kWarning : Level::kDebug, error.what());
}

}  // namespace sluice::log
