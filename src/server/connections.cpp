#include "server/connections.h"

#include <algorithm>

namespace sluice {

// gRPC does not say when it closes a connection, so at the limit we look which are still open.
bool Connections::make_room() {
  if (admitted_.size() < limit_) return true;
  constexpr std::size_t kQuickToCount = 256;
  const Clock::time_point now = Clock::now();
  if (admitted_.size() <= kQuickToCount || now > last_count_ + std::chrono::milliseconds(50)) {
    std::erase_if(admitted_, [](const auto& each) { return !each.second->is_open(); });
    last_count_ = now;
    if (admitted_.size() < limit_) return true;
  }
  // A flood of connections that ask nothing then pushes out its own, and not those of real clients.
  const auto idleness = [&](const auto& each) {
    const Client& client = *each.second;
    const Clock::duration stall = client.stalled_for(now);
    if (client.has_sent && stall < Client::kGrace) return Clock::duration();
    return stall * (client.was_served() ? 1 : 20);
  };
  while (true) {
    const auto idlest = std::ranges::max_element(admitted_, {}, idleness);
    if (idleness(*idlest) < Client::kGrace) return false;
    // A new client that has sent something keeps its whole grace: its request may be waiting to be read.
    Client& client = *idlest->second;
    if (!client.has_sent && client.traffic().value_or(Traffic()).received > 0) {
      client.has_sent = true;
      continue;
    }
    client.hang_up();
    admitted_.erase(idlest);
    return true;
  }
}

std::shared_ptr<Client> Connections::admit(const Descriptor& socket, const SocketAddress& peer,
                                           Client::Door door) {
  auto client = std::make_shared<Client>(socket, peer, door);
  admitted_.erase(socket.get());
  if (!promote() && make_room()) return admitted_[socket.get()] = client;
  if (over_limit_.size() == kRoomForProbes) {
    const Clock::time_point now = Clock::now();
    const auto idlest = std::ranges::max_element(
        over_limit_, {}, [&](const auto& each) { return each.second->stalled_for(now); });
    if (idlest->second->stalled_for(now) == Clock::duration()) return nullptr;
    idlest->second->hang_up();
    over_limit_.erase(idlest);
  }
  client->over_limit = true;
  return over_limit_.emplace_back(socket.get(), client).second;
}

bool Connections::promote() {
  std::erase_if(over_limit_, [](const auto& each) { return !each.second->is_open(); });
  while (!over_limit_.empty() && make_room()) {
    const auto& [descriptor, client] = over_limit_.front();
    client->over_limit = false;
    admitted_[descriptor] = client;
    over_limit_.erase(over_limit_.begin());
  }
  return !over_limit_.empty();
}

}  // namespace sluice
