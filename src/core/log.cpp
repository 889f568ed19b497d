#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "core/error.h"
#include "core/process.h"
#include "core/text.h"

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
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
}

}  // namespace

void set_level(Level least) {
  logger().set_level(to_spdlog(least));
}

void write(Level level, std::string_view message) {
  if (!logger().should_log(to_spdlog(level))) return;
  constexpr std::array kPriorities{"<7>", "<6>", "<4>", "<3>"};
  logger().log(to_spdlog(level), (logs_to_journal() ? kPriorities.at(static_cast<std::size_t>(level)) : "") +
                                     printable(trim(message)));
}

void failed_request(const std::exception& error) {
  write(code_of(error) == ErrorCode::kInternal ? Level::kWarning : Level::kDebug, error.what());
}

}  // namespace sluice::log
