#include "engines/python/output_log.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <span>

#include "base/error.h"
#include "base/log.h"

namespace sluice::python {

OutputLog::OutputLog(Descriptor pipe, std::string label)
    : pipe_(std::move(pipe)), stop_(eventfd(0, EFD_CLOEXEC)), label_(std::move(label)) {
  if (!stop_) fail(ErrorCode::kInternal, "cannot start Python: {}", system_error_text());
  fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  thread_ = std::jthread([this] { follow(); });
}

OutputLog::~OutputLog() {
  eventfd_write(stop_.get(), 1);
}

// After the stop it reads no more than a pipe holds, since a child that has escaped may print for ever.
void OutputLog::follow() {
  constexpr std::size_t kLongestLine = 4096;
  std::array<char, std::size_t{1} << 16U> piece;
  std::string line;
  for (bool goes_on = true; goes_on;) {
    std::array watched{pollfd{pipe_.get(), POLLIN}, pollfd{stop_.get(), POLLIN}};
    poll(watched.data(), watched.size(), -1);
    const ssize_t count = read(pipe_.get(), piece.data(), piece.size());
    goes_on = count != 0 && watched[1].revents == 0;
    for (const char letter : std::span(piece).first(std::max<ssize_t>(count, 0))) {
      if (letter != '\n') line += letter;
      if (letter == '\n' || line.size() == kLongestLine)
        log::warning("{}: {}", label_, std::exchange(line, {}));
    }
  }
  if (!line.empty()) log::warning("{}: {}", label_, line);
}

}  // namespace sluice::python
