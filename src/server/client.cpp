#include "server/client.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace sluice {
namespace {

// 0 for anything but a socket.
ino_t inode_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

Client::Served::~Served() {
  client_.note_progress();
  client_.was_served_.store(true, std::memory_order_relaxed);
  --client_.served_now_;
}

Client::Client(const Descriptor& socket, const SocketAddress& peer, Door door)
    : socket_(socket.get()),
      inode_(inode_of(socket_)),
      door_(door),
      is_local_(peer.is_loopback()),
      address_(peer.text()) {}

std::optional<uid_t> Client::user() const {
  std::call_once(user_was_asked_, [&] { user_ = user_of_peer(duplicate().get()); });
  return user_;
}

void Client::note_transfer(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(4096, held_bytes.load(std::memory_order_relaxed) / 64);
  if (trickled_.fetch_add(bytes, std::memory_order_relaxed) + bytes < step) return;
  trickled_.store(0, std::memory_order_relaxed);
  transferred_at_.store(Clock::now(), std::memory_order_relaxed);
  note_progress();
}

Clock::duration Client::stalled_for(Clock::time_point now) const {
  return served_now_.load() > 0 ? Clock::duration() : now - moved_at_.load(std::memory_order_relaxed);
}

bool Client::is_open() const {
  return inode_ != 0 && inode_of(socket_) == inode_;
}

// The copy cannot be closed and reused while it is looked at. None if the socket has been already.
Descriptor Client::duplicate() const {
  Descriptor copy(fcntl(socket_, F_DUPFD_CLOEXEC, 0));
  return copy && inode_of(copy.get()) == inode_ ? std::move(copy) : Descriptor();
}

std::optional<Traffic> Client::traffic() const {
  return traffic_of(duplicate().get());
}

void Client::hang_up() const {
  shutdown(duplicate().get(), SHUT_RDWR);
}

}  // namespace sluice
