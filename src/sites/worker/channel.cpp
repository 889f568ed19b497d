#include "sites/worker/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace sluice::worker {

// Each message follows its length.
using MessageLength = std::uint64_t;

void Channel::send(std::string_view message) {
  const MessageLength length = message.size();
  const Lock lock(mutex_);
  unsent_.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
  flush();
}

void Channel::flush() {
  while (!unsent_.empty()) {
    const ssize_t sent =
        ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL | (blocks_ ? 0 : MSG_DONTWAIT));
    if (sent < 0 && errno == EAGAIN) break;
    if (sent >= 0 || errno != EINTR) unsent_.erase(0, sent >= 0 ? sent : unsent_.size());
  }
  has_unsent_.store(!unsent_.empty());
}

std::optional<std::string> Channel::receive(Clock::duration timeout) {
  for (;;) {
    MessageLength length = 0;
    if (const std::string_view rest = std::string_view(received_).substr(taken_);
        rest.size() >= sizeof length) {
      std::memcpy(&length, rest.data(), sizeof length);
      if (rest.size() - sizeof length >= length) {
        taken_ += sizeof length + length;
        return std::string(rest.substr(sizeof length, length));
      }
    }
    received_.erase(0, std::exchange(taken_, 0));

    pollfd watched{socket_.get(), static_cast<short>(POLLIN | (has_unsent_.load() ? POLLOUT : 0))};
    if (poll(&watched, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(timeout).count())) <=
        0)
      return std::nullopt;
    if ((watched.revents & POLLOUT) != 0) {
      const Lock lock(mutex_);
      flush();
    }
    std::array<char, 16384> piece;
    const ssize_t count = recv(socket_.get(), piece.data(), piece.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) throw Closed();
    received_.append(piece.data(), std::max<ssize_t>(count, 0));
  }
}

}  // namespace sluice::worker
