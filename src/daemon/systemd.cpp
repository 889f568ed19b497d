#include "daemon/systemd.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/environment.h"
#include "base/log.h"
#include "base/text.h"

namespace sluice::systemd {
namespace {

constexpr int kFirstSocket = 3;
constexpr std::size_t kLongestStatus = 500;

bool names_this_process(std::string_view pid) {
  return parse_number<pid_t>(pid) == getpid();
}

}  // namespace

void notify(std::string_view state, std::string_view status) {
  const std::string_view path = environment_variable("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path.starts_with('@')) address.sun_path[0] = '\0';  // the abstract namespace

  std::string message(state);
  if (!status.empty()) {
    message += fmt::format("{}STATUS={}", state.empty() ? "" : "\n",
                           valid_utf8(printable(status).substr(0, kLongestStatus)));
  }
  const Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const timeval timeout{.tv_sec = 1};
  setsockopt(sender.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  if (sendto(sender.get(), message.data(), message.size(), MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&address),
             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size())) < 0) {
    log::warning("cannot notify systemd: {}", system_error_text());
  }
}

void notify_reloading() {
  notify(fmt::format("RELOADING=1\nMONOTONIC_USEC={}",
                     Clock::now().time_since_epoch() / std::chrono::microseconds(1)));
}

std::optional<Clock::duration> watchdog_period() {
  const std::string_view pid = environment_variable("WATCHDOG_PID");
  const auto microseconds = parse_number<std::int64_t>(environment_variable("WATCHDOG_USEC")).value_or(0);
  if (microseconds <= 0 || (!pid.empty() && !names_this_process(pid))) return std::nullopt;
  return std::min<std::chrono::microseconds>(std::chrono::microseconds(microseconds), std::chrono::years(1));
}

std::multimap<std::string, Descriptor> take_sockets() {
  std::multimap<std::string, Descriptor> sockets;
  if (!names_this_process(environment_variable("LISTEN_PID"))) return sockets;
  const std::vector<std::string_view> names = split(environment_variable("LISTEN_FDNAMES"), ':');
  const int count = parse_number<int>(environment_variable("LISTEN_FDS")).value_or(0);
  for (int i = 0; i < count; ++i)
    sockets.emplace(i < std::ssize(names) ? names[i] : "", Descriptor(kFirstSocket + i));
  return sockets;
}

}  // namespace sluice::systemd
