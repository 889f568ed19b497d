#include "server/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"

namespace sluice {
namespace {

constexpr int kAcceptBackoffMilliseconds = 100;
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void turn_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

[[noreturn]] void fail_to_listen(std::string_view address, const std::string& cause) {
  fail("cannot listen on {}: {}; choose another address", printable(address), cause);
}

}  // namespace

ListenAddress ListenAddress::parse(std::string_view text) {
  text = trim(text);
  take_prefix(text, "http://");
  const std::size_t colon = text.rfind(':');
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (!port) fail("{} is not an address; write it like 127.0.0.1:8000", quote(text));
  std::string_view host = colon == std::string_view::npos ? "" : text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return host.empty() ? ListenAddress{.port = *port} : ListenAddress{std::string(host), *port};
}

Listener::Listener(const ListenAddress& address) {
  const std::string wanted = fmt::format("{}:{}", address.host, address.port);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    fail_to_listen(wanted, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  socket_ = Descriptor(socket(found->ai_family, SOCK_STREAM | kSocketFlags, 0));
  if (socket_) turn_on(socket_, SOL_SOCKET, SO_REUSEADDR);
  if (!socket_ || bind(socket_.get(), found->ai_addr, found->ai_addrlen) != 0)
    fail_to_listen(wanted, system_error_text());
  describe();
}

Listener::Listener(const std::filesystem::path& control_socket)
    : socket_(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0)) {
  const std::string& path = control_socket.native();
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) fail_to_listen(path, "the path is too long for a socket");
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);

  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  const bool left_by_a_crash = connect(probe.get(), generic, sizeof address) != 0 && errno == ECONNREFUSED &&
                               std::filesystem::is_socket(control_socket);
  if (left_by_a_crash) unlink(path.c_str());
  if (fchmod(socket_.get(), 0600) != 0 || bind(socket_.get(), generic, sizeof address) != 0)
    fail_to_listen(path, system_error_text());
  control_socket_ = control_socket;
  describe();
}

Listener::Listener(Descriptor inherited) : socket_(std::move(inherited)), inherited_(true) {
  int listening = 0;
  socklen_t length = sizeof listening;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_ACCEPTCONN, &listening, &length) != 0 || listening == 0) {
    fail("descriptor {} is not a listening socket; its socket unit needs ListenStream= and Accept=no",
         socket_.get());
  }
  fcntl(socket_.get(), F_SETFD, FD_CLOEXEC);
  fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  describe();
}

Listener::~Listener() {
  stop();
}

void Listener::describe() {
  const SocketAddress bound = SocketAddress::of(socket_.get());
  loopback_ = bound.is_loopback();
  address_ = bound.text();
}

void Listener::start(std::size_t max_connections, Handlers handlers) {
  if (!inherited_ && listen(socket_.get(), SOMAXCONN) != 0) fail_to_listen(address_, system_error_text());
  connections_ = Connections(max_connections);
  handlers_ = std::move(handlers);
  stop_signal_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  if (!stop_signal_) fail_to_listen(address_, system_error_text());
  thread_ = std::thread([this] { run(); });
  name_thread(thread_.native_handle(), "accept");
}

void Listener::stop() {
  if (thread_.joinable()) {
    eventfd_write(stop_signal_.get(), 1);
    thread_.join();
  }
  socket_ = Descriptor();
  if (!control_socket_.empty()) unlink(std::exchange(control_socket_, {}).c_str());
}

void Listener::run() {
  std::array<pollfd, 2> watched{{{stop_signal_.get(), POLLIN}, {socket_.get(), POLLIN}}};
  for (bool failing = false; watched[0].revents == 0;) {
    const int error = accept_waiting_clients();
    if (error != EAGAIN && !failing) log::warning("cannot accept a connection: {}", system_error_text(error));
    failing = error != EAGAIN;  // out of descriptors, most likely; the clients wait in the backlog
    poll(watched.data(), failing ? 1 : 2,
         connections_.promote() || failing ? kAcceptBackoffMilliseconds : -1);
  }
  if (!inherited_) accept_waiting_clients();
}

// Returns the error that stopped the accepting, or EAGAIN.
int Listener::accept_waiting_clients() {
  for (int taken = 0; taken < SOMAXCONN; ++taken) {  // or a flood could keep the listener from stopping
    SocketAddress peer;
    Descriptor client(accept4(socket_.get(), peer.generic(), &peer.length, kSocketFlags));
    if (!client && errno == ECONNABORTED) continue;
    if (!client) return errno;
    const Client::Door door = loopback_ ? Client::Door::kLoopback : Client::Door::kOpen;
    auto admitted = connections_.admit(client, peer, control_socket_.empty() ? door : Client::Door::kControl);
    if (!admitted) {
      handlers_.refuse(client);
      continue;
    }
    turn_on(client, IPPROTO_TCP, TCP_NODELAY);
    turn_on(client, SOL_SOCKET, SO_KEEPALIVE);  // finds idle clients that have vanished
    handlers_.accept(std::move(client), std::move(admitted));
  }
  return EAGAIN;
}

}  // namespace sluice
