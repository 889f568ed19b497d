#include "base/log.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/mutex.h"
#include "base/text.h"
#include "base/thread.h"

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

// It uses no lock and no object with a destructor, so a write that blocks holds up nothing else, nor the
// exit.
void write_now(Level level, const std::string& message) {
  struct Style {
    const char* name;
    const char* color;
    int priority;
  };
  constexpr std::array<Style, 4> kStyles{
      {{"debug", "36", 7}, {"info", "32", 6}, {"warning", "33;1", 4}, {"error", "31;1", 3}}};
  static const bool colors = isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb";
  const auto [name, color, priority] = kStyles.at(static_cast<std::size_t>(level));
  std::string line = colors ? fmt::format("\033[{}m{}\033[m: ", color, name) : fmt::format("{}: ", name);
  line = (logs_to_journal() ? fmt::format("<{}>", priority) : line) + message + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::write(STDERR_FILENO, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

// Lines wait here for a thread that writes them. If stderr is not read, later ones are dropped.
class Backlog {
 public:
  Backlog() {
    std::thread writer([this] { write_all(); });
    name_thread(writer.native_handle(), "log");
    writer.detach();
  }

  void add(Level level, std::string line) {
    constexpr std::size_t kMostBytes = std::size_t{1} << 20U;
    const Lock lock(mutex_);
    if (bytes_ > kMostBytes) {
      ++dropped_;
      return;
    }
    bytes_ += line.size() + 1;
    lines_.emplace_back(level, std::move(line));
    changed_.notify_all();
  }

  void flush() {
    const Lock lock(mutex_);
    const Clock::time_point end = Clock::now() + std::chrono::seconds(1);
    while (bytes_ > 0 && changed_.wait_until(mutex_, end)) continue;
  }

 private:
  [[noreturn]] void write_all() {
    const Lock lock(mutex_);
    while (true) {
      while (lines_.empty() && dropped_ == 0) changed_.wait(mutex_);
      const auto lines = std::exchange(lines_, {});
      const std::size_t bytes = bytes_;
      const std::size_t dropped = std::exchange(dropped_, 0);
      {
        const Unlock unlocked(mutex_);
        for (const auto& [level, line] : lines) write_now(level, line);
        if (dropped > 0) write_now(Level::kWarning, count_of(dropped, "line") + " of the log had no room");
      }
      bytes_ -= bytes;
      changed_.notify_all();
    }
  }

  Mutex mutex_;
  Condition changed_;
  std::vector<std::pair<Level, std::string>> lines_ SLUICE_GUARDED_BY(mutex_);
  std::size_t bytes_ SLUICE_GUARDED_BY(mutex_) = 0;  // also of those that are being written
  std::size_t dropped_ SLUICE_GUARDED_BY(mutex_) = 0;
};

std::atomic<Backlog*> backlog = nullptr;  // never destroyed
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
  if (Backlog* const queue = backlog.load()) return queue->add(level, printable(trim(message)));
  write_now(level, printable(trim(message)));
}

void never_block() {
  backlog.store(new Backlog);
  std::atexit(flush);
}

void flush() {
  if (Backlog* const queue = backlog.load()) queue->flush();
}

void failed_request(const std::exception& error) {
  write(code_of(error) == ErrorCode::kInternal ? Level::kWarning : Level::kDebug, error.what());
}

}  // namespace sluice::log
