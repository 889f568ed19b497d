#pragma once

#include <boost/intrusive/list.hpp>
#include <list>
#include <memory>

#include "base/mutex.h"
#include "server/client.h"
#include "server/options.h"

namespace sluice {

// Bounds the memory that requests and their replies hold, so that nobody can take it all. Thread-safe.
// - Half of it is set aside for the models, in equal shares.
// - A connection may take only as much as it leaves free, up to an eighth. Its requests together get half.
// - Each connection has a small allowance, whatever others hold.
// - When room is short, connections that have stalled are closed.
class ByteBudget {
 public:
  struct Share {
    std::atomic<std::size_t> used = 0;
  };

  // One request's bytes. One thread at a time uses it.
  class Lease : public boost::intrusive::list_base_hook<> {
   public:
    // `share` is null if it is for no model, and otherwise outlives the lease.
    Lease(ByteBudget& budget, std::shared_ptr<Client> client, Share* share = nullptr)
        : budget_(budget), client_(std::move(client)), share_(share) {}
    ~Lease() { shrink_to(0); }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    Client& client() const { return *client_; }
    std::size_t size() const { return bytes_; }

    // Each throws kOverloaded if the budget lacks the room now, and kTooLarge if it always will.
    void resize(std::size_t bytes) { change(bytes, Use::kRequest); }
    void grow(std::size_t bytes) { resize(bytes_ + bytes); }
    // A reply has cost its run already, so it may overdraw the budget, unless another has.
    void resize_for_reply(std::size_t bytes) { change(bytes, Use::kReply); }
    // gRPC invites these bytes, and only a hang-up refuses them, so they are no part of a connection's half.
    void resize_for_arrivals(std::size_t bytes) { change(bytes, Use::kArrivals); }
    // While the daemon works on it, its client is not to blame for the wait.
    void set_served(bool served) {
      waits_since_.store(served ? kNever : Clock::now(), std::memory_order_relaxed);
    }
    // Throws kTooLarge if it could never have this size.
    void require_possible(std::size_t bytes) const;

   private:
    friend class ByteBudget;
    enum class Use : std::uint8_t { kRequest, kReply, kArrivals };

    void change(std::size_t bytes, Use use);
    void shrink_to(std::size_t bytes);
    void count(std::size_t change) const;  // wraps around to subtract

    ByteBudget& budget_;
    const std::shared_ptr<Client> client_;
    Share* const share_;
    std::size_t bytes_ = 0;
    std::atomic<Clock::time_point> waits_since_;  // for its client
    bool is_large_ = false;    // the budget lists it, and from then on its lock guards the rest
    std::size_t counted_ = 0;  // a little more than bytes_, or none once its connection has been closed
  };

  explicit ByteBudget(const ServerLimits& limits)
      : limit_(limits.max_bytes_in_flight), allowance_(limit_ / 4 / limits.max_connections) {}

  std::size_t used() const { return used_.load(std::memory_order_relaxed); }
  std::shared_ptr<Share> add_share();

  // Whether a stream should wait for its replies to be read, before it reads another request.
  bool holds_plenty(const Client& client) const { return client.held_bytes.load() > limit_ / 4; }

 private:
  std::size_t share_size() const SLUICE_REQUIRES(mutex_);
  std::size_t most_for(const Lease& lease) const SLUICE_REQUIRES(mutex_);
  bool has_room(const Lease& lease, std::size_t more) const SLUICE_REQUIRES(mutex_);
  bool close_a_stalled_client(const Client& spared) SLUICE_REQUIRES(mutex_);

  const std::size_t limit_;
  const std::size_t allowance_;
  std::atomic<std::size_t> used_ = 0;
  mutable Mutex mutex_;
  std::list<Share> shares_ SLUICE_GUARDED_BY(mutex_);
  boost::intrusive::list<Lease> large_ SLUICE_GUARDED_BY(mutex_);
  const Lease* overdrawn_ SLUICE_GUARDED_BY(mutex_) = nullptr;  // its bytes take no room from the others
};

}  // namespace sluice
