#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <thread>

#include "base/descriptor.h"
#include "server/access.h"
#include "server/connections.h"

namespace sluice {

struct ListenAddress {
  std::string host = "127.0.0.1";
  std::uint16_t port = 0;

  // Reads "HOST:PORT", "[IPV6]:PORT", or a port alone, which means loopback. Port 0 takes a free one.
  static ListenAddress parse(std::string_view text);

  bool operator==(const ListenAddress&) const = default;
};

// A socket that clients connect to, and the thread that accepts them. One thread calls these methods.
class Listener {
 public:
  struct Handlers {
    std::function<void(Descriptor socket, std::shared_ptr<Client> client)>
        accept;                                            // the socket does not block
    std::function<void(const Descriptor& socket)> refuse;  // for one that has no room even to probe
  };

  // Binds at once, so that a bad address shows before the models load. Clients are refused until start.
  explicit Listener(const ListenAddress& address);
  explicit Listener(const std::filesystem::path& control_socket);  // for this user and root alone

  // Takes a socket that listens already and outlives this process, as systemd's do.
  explicit Listener(Descriptor inherited);

  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  const std::string& address() const { return address_; }  // with the real port
  bool is_loopback() const { return loopback_; }

  // The handlers run on the listener's thread.
  void start(std::size_t max_connections, Handlers handlers);

  // Clients that have connected are still accepted, unless the socket is inherited: they wait for the next
  // process.
  void stop();

 private:
  void describe();
  void run();
  int accept_waiting_clients();

  Descriptor socket_;
  bool inherited_ = false;
  std::filesystem::path control_socket_;
  std::string address_;
  bool loopback_ = true;

  Handlers handlers_;
  Connections connections_{1};
  Descriptor stop_signal_;
  std::thread thread_;
};

}  // namespace sluice
