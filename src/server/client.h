#pragma once

#include <atomic>
#include <mutex>

#include "base/clock.h"
#include "base/descriptor.h"
#include "platform/socket.h"

namespace sluice {

// One connection, over either protocol: who is at its other end, what it holds, and whether it is doing
// anything. Its transport owns the socket, and may have closed it. Thread-safe.
class Client {
 public:
  enum class Door : std::uint8_t {
    kOpen,      // an address that other hosts can reach
    kLoopback,  // one that they cannot
    kControl,   // the control socket, whose file mode has admitted it
  };

  // A client that has kept the daemon waiting for this long makes way when room is short.
  static constexpr std::chrono::seconds kGrace{1};

  // While one exists, the client is waiting for the daemon, and is never stalled.
  class Served {
   public:
    explicit Served(Client& client) : client_(client) { ++client_.served_now_; }
    ~Served();
    Served(const Served&) = delete;
    Served& operator=(const Served&) = delete;

   private:
    Client& client_;
  };

  Client() = default;  // one of which nothing is known
  Client(const Descriptor& socket, const SocketAddress& peer, Door door);

  Door door() const { return door_; }
  bool is_local() const { return is_local_; }
  const std::string& address() const { return address_; }
  std::optional<uid_t> user() const;  // if it is on this host

  // A trickle does not count as progress: a transfer must be on course to end within about a minute.
  void note_transfer(std::size_t bytes);
  void note_progress() { moved_at_.store(Clock::now(), std::memory_order_relaxed); }
  Clock::time_point transferred_at() const { return transferred_at_.load(std::memory_order_relaxed); }
  // For how long the daemon has been waiting for it.
  Clock::duration stalled_for(Clock::time_point now) const;
  bool was_served() const { return was_served_.load(std::memory_order_relaxed); }

  bool is_open() const;
  std::optional<Traffic> traffic() const;
  void hang_up() const;

  std::atomic<std::size_t> held_bytes = 0;  // of its leases
  std::atomic<bool> over_limit = false;     // it came beyond max_connections, and may only probe
  bool has_sent = false;                    // as far as the listener has looked; only its thread uses this

 private:
  Descriptor duplicate() const;

  int socket_ = -1;
  ino_t inode_ = 0;  // tells the socket from a later one that reuses its descriptor
  Door door_ = Door::kOpen;
  bool is_local_ = false;
  std::string address_;
  mutable std::once_flag user_was_asked_;
  mutable std::optional<uid_t> user_;
  std::atomic<int> served_now_ = 0;
  std::atomic<bool> was_served_ = false;
  std::atomic<std::size_t> trickled_ = 0;
  std::atomic<Clock::time_point> transferred_at_;
  std::atomic<Clock::time_point> moved_at_ = Clock::now();
};

}  // namespace sluice
