#include "server/grpc/peer.h"

#include <absl/strings/str_replace.h>

namespace sluice {
namespace {

// An IPv4 client of an IPv6 socket has two spellings.
std::string plain_address(const std::string& address) {
  const bool is_mapped = address.starts_with("[::ffff:") && address.find('.') != std::string::npos;
  return is_mapped ? absl::StrReplaceAll(address, {{"[::ffff:", ""}, {"]", ""}}) : address;
}

}  // namespace

// It allows for more than the framing of HTTP/2 and TLS, so that no error builds up.
void GrpcPeer::note_delivered(std::size_t bytes) {
  delivered_ += bytes + (bytes / 64) + 256;
}

void GrpcPeer::count_arrivals(bool awaits_a_message) {
  constexpr std::uint64_t kChatter = 1024;  // such as pings and health checks
  const Traffic now = client_->traffic().value_or(seen_);
  const Traffic before = std::exchange(seen_, now);
  const std::uint64_t received = now.received - before.received;
  client_->note_transfer(received + (now.sent - before.sent));
  const std::uint64_t held = arriving_.size() + (received > kChatter ? received : 0);
  const std::uint64_t delivered = delivered_.exchange(0);
  const bool is_clear = !awaits_a_message || held <= delivered;
  arriving_.resize_for_arrivals(is_clear ? 0 : held - delivered);
}

bool GrpcPeers::add(const std::shared_ptr<Client>& client) {
  if (client->address().starts_with("unix:")) return true;
  const Lock lock(mutex_);
  std::shared_ptr<GrpcPeer>& peer = by_address_[plain_address(client->address())];
  if (peer && peer->client()->is_open()) return false;
  peer = std::make_shared<GrpcPeer>(client, arrivals_);
  return true;
}

std::shared_ptr<GrpcPeer> GrpcPeers::find(std::string name) const {
  name.erase(0, name.find(':') + 1);  // "ipv6:%5B::1%5D:8001"
  const std::string address = plain_address(absl::StrReplaceAll(name, {{"%5B", "["}, {"%5D", "]"}}));
  const Lock lock(mutex_);
  const auto found = by_address_.find(address);
  return found != by_address_.end() ? found->second
                                    : std::make_shared<GrpcPeer>(std::make_shared<Client>(), arrivals_);
}

std::vector<std::shared_ptr<GrpcPeer>> GrpcPeers::all() const {
  const Lock lock(mutex_);
  std::vector<std::shared_ptr<GrpcPeer>> peers;
  for (const auto& [address, peer] : by_address_) peers.push_back(peer);
  return peers;
}

void GrpcPeers::forget_closed() {
  const Lock lock(mutex_);
  std::erase_if(by_address_, [](const auto& each) { return !each.second->client()->is_open(); });
}

}  // namespace sluice
