#pragma once

#include <memory>
#include <unordered_map>

#include "server/client.h"

namespace sluice {

// Keeps a listener's connections within their limit. Idle and stalled ones make way for new ones. If none
// can, a few more get in, which may only probe until there is room. One thread calls it.
class Connections {
 public:
  static constexpr std::size_t kRoomForProbes = 16;

  explicit Connections(std::size_t limit) : limit_(limit) {}

  // Null if there is no room at all.
  std::shared_ptr<Client> admit(const Descriptor& socket, const SocketAddress& peer, Client::Door door);

  // Gives those that may only probe any room that there is now. Returns whether some are left.
  bool promote();

 private:
  bool make_room();

  std::size_t limit_;
  std::unordered_map<int, std::shared_ptr<Client>> admitted_;        // by descriptor; some have closed since
  std::vector<std::pair<int, std::shared_ptr<Client>>> over_limit_;  // the oldest first
  Clock::time_point last_count_;
};

}  // namespace sluice
