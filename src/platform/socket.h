#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What the kernel knows of addresses and connections.
namespace sluice {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  static SocketAddress of(int socket);
  static SocketAddress peer_of(int socket);

  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* generic() const { return reinterpret_cast<const sockaddr*>(&storage); }
  bool is_loopback() const;  // a Unix socket is, too
  std::string text() const;  // "127.0.0.1:80", "[::1]:80" or "unix:PATH"
};

// The addresses of "HOST:PORT" or "[IPV6]:PORT". Throws kUnavailable if it has none. It may block.
std::vector<SocketAddress> resolve_addresses(const std::string& host_and_port);

// Whether a URL's host is an address, which no name server can give another meaning.
bool is_numeric_host(std::string_view host);

// The host of "HOST", "HOST:PORT" or "[IPV6]:PORT".
std::string_view host_of(std::string_view authority);

// Whose socket the other end of a connection on this host is. Nothing if it is on another, or has been
// closed.
std::optional<uid_t> user_of_peer(int socket);

// The bytes that a TCP connection has received, and that its peer has acknowledged.
struct Traffic {
  std::uint64_t received = 0;
  std::uint64_t sent = 0;
};
std::optional<Traffic> traffic_of(int socket);

}  // namespace sluice
