#pragma once

#include <map>

#include "server/byte_budget.h"

namespace sluice {

// One gRPC connection. gRPC holds a message until all of it has come, and tells nothing of it, so the bytes
// that are arriving are those that the socket has received and that no call has been given. Any thread may
// note things, and one at a time calls the rest.
class GrpcPeer {
 public:
  GrpcPeer(const std::shared_ptr<Client>& client, ByteBudget& arrivals)
      : client_(client), arriving_(arrivals, client) {}

  const std::shared_ptr<Client>& client() const { return client_; }

  void note_delivered(std::size_t bytes);

  // Looks at the socket. Throws if the arriving bytes have no room. Those of a call that was cancelled go on
  // counting until no call awaits a message, since nothing tells how many they were.
  void count_arrivals(bool awaits_a_message);
  bool is_in_a_message() const { return arriving_.size() > kSlack; }
  bool needs_counting() const { return arriving_.size() > 0 || delivered_.load() > 0; }

 private:
  static constexpr std::size_t kSlack = 32U << 10U;  // for the error of that estimate

  const std::shared_ptr<Client> client_;
  ByteBudget::Lease arriving_;
  Traffic seen_;
  std::atomic<std::uint64_t> delivered_ = 0;  // since the last look
};

// The connections of a gRPC server. Thread-safe.
class GrpcPeers {
 public:
  explicit GrpcPeers(ByteBudget& arrivals) : arrivals_(arrivals) {}

  // False if an open connection has the same address, so that their calls could not be told apart.
  bool add(const std::shared_ptr<Client>& client);

  // By the name that gRPC gives a call's peer. One that is not known has no privileges.
  std::shared_ptr<GrpcPeer> find(std::string name) const;

  std::vector<std::shared_ptr<GrpcPeer>> all() const;
  void forget_closed();

 private:
  ByteBudget& arrivals_;
  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<GrpcPeer>> by_address_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice
