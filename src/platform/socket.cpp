#include "platform/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/un.h>
// The C library's headers must come first.
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>

#include <array>
#include <cstring>
#include <memory>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

const sockaddr_in& as_ipv4(const SocketAddress& address) {
  return reinterpret_cast<const sockaddr_in&>(address.storage);
}

const sockaddr_in6& as_ipv6(const SocketAddress& address) {
  return reinterpret_cast<const sockaddr_in6&>(address.storage);
}

void describe_end(const SocketAddress& address, __be16& port, void* host) {
  if (address.storage.ss_family == AF_INET) {
    port = as_ipv4(address).sin_port;
    std::memcpy(host, &as_ipv4(address).sin_addr, sizeof(in_addr));
  } else {
    port = as_ipv6(address).sin6_port;
    std::memcpy(host, &as_ipv6(address).sin6_addr, sizeof(in6_addr));
  }
}

}  // namespace

SocketAddress SocketAddress::of(int socket) {
  SocketAddress address;
  getsockname(socket, address.generic(), &address.length);
  return address;
}

SocketAddress SocketAddress::peer_of(int socket) {
  SocketAddress address;
  getpeername(socket, address.generic(), &address.length);
  return address;
}

bool SocketAddress::is_loopback() const {
  if (storage.ss_family == AF_INET) return ntohl(as_ipv4(*this).sin_addr.s_addr) >> 24U == IN_LOOPBACKNET;
  const in6_addr& host = as_ipv6(*this).sin6_addr;
  return storage.ss_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(&host) ||
         (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == IN_LOOPBACKNET);
}

std::string SocketAddress::text() const {
  if (storage.ss_family == AF_UNIX)
    return fmt::format("unix:{}", reinterpret_cast<const sockaddr_un&>(storage).sun_path);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(generic(), length, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return storage.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port.data())
                                       : fmt::format("{}:{}", host.data(), port.data());
}

std::string_view host_of(std::string_view authority) {
  if (take_prefix(authority, "[")) return authority.substr(0, authority.find(']'));
  return authority.substr(0, authority.find(':'));
}

bool is_numeric_host(std::string_view host) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  in6_addr address{};
  return host.copy(text.data(), text.size() - 1) == host.size() &&
         (inet_pton(AF_INET, text.data(), &address) == 1 || inet_pton(AF_INET6, text.data(), &address) == 1);
}

std::vector<SocketAddress> resolve_addresses(const std::string& host_and_port) {
  const std::string host(host_of(host_and_port));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), host_and_port.substr(host_and_port.rfind(':') + 1).c_str(),
                                    &hints, &found))
    fail(ErrorCode::kUnavailable, "cannot look up {}: {}", quote(host), gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (; found != nullptr; found = found->ai_next) {
    addresses.push_back({.length = found->ai_addrlen});
    std::memcpy(&addresses.back().storage, found->ai_addr, found->ai_addrlen);
  }
  return addresses;
}

std::optional<uid_t> user_of_peer(int socket) {
  const SocketAddress peer = SocketAddress::peer_of(socket);
  if (!peer.is_loopback()) return std::nullopt;
  if (peer.storage.ss_family == AF_UNIX) {
    ucred credentials{};
    socklen_t length = sizeof credentials;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &length) != 0) return std::nullopt;
    return credentials.uid;
  }
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
            {.sdiag_family = static_cast<__u8>(peer.storage.ss_family),
             .sdiag_protocol = IPPROTO_TCP,
             .id = {.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  inet_diag_sockid& id = request.body.id;
  describe_end(peer, id.idiag_sport, id.idiag_src);
  describe_end(SocketAddress::of(socket), id.idiag_dport, id.idiag_dst);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
    return std::nullopt;
  // A closed socket has no inode, and seems to be root's. If it has gone, the kernel may give a listener.
  if (reply.body.idiag_inode == 0 || reply.body.id.idiag_dport != id.idiag_dport) return std::nullopt;
  return reply.body.idiag_uid;
}

std::optional<Traffic> traffic_of(int socket) {
  tcp_info info{};
  socklen_t length = sizeof info;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return std::nullopt;
  return Traffic{info.tcpi_bytes_received, info.tcpi_bytes_acked};
}

}  // namespace sluice
