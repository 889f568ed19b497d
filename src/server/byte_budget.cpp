#include "server/byte_budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace sluice {

std::shared_ptr<ByteBudget::Share> ByteBudget::add_share() {
  const Lock lock(mutex_);
  const auto added = shares_.emplace(shares_.end());
  return {&*added, [this, added](Share* /*added*/) {
            const Lock removing(mutex_);
            shares_.erase(added);
          }};
}

std::size_t ByteBudget::share_size() const {
  return shares_.empty() ? 0 : limit_ / 2 / shares_.size();
}

std::size_t ByteBudget::most_for(const Lease& lease) const {
  return limit_ - (lease.share_ != nullptr ? (shares_.size() - 1) * share_size() : 0);
}

bool ByteBudget::has_room(const Lease& lease, std::size_t more) const {
  const std::size_t held = lease.client_->held_bytes.load() + more;
  if (lease.share_ != nullptr && lease.share_->used.load() + more <= share_size()) return true;
  std::size_t taken = used() - (overdrawn_ != nullptr ? overdrawn_->counted_ : 0) + more;
  const bool is_alone = taken <= held;
  for (const Share& share : shares_) {
    if (lease.share_ != nullptr && &share != lease.share_)
      taken += share_size() - std::min(share_size(), share.used.load());
  }
  return taken + (is_alone ? 0 : std::min(held, limit_ / 8)) <= limit_;
}

// Its memory goes as soon as its transport notices, so it stops counting now.
bool ByteBudget::close_a_stalled_client(const Client& spared) {
  const Clock::time_point now = Clock::now();
  const Lease* largest = nullptr;
  for (const Lease& lease : large_) {
    if (lease.client_.get() != &spared && lease.counted_ > (largest != nullptr ? largest->counted_ : 0) &&
        now - Client::kGrace >= std::max(lease.waits_since_.load(), lease.client_->transferred_at()) &&
        lease.client_->is_open())
      largest = &lease;
  }
  if (largest == nullptr) return false;
  largest->client_->hang_up();
  for (Lease& lease : large_) {
    if (lease.client_ != largest->client_) continue;
    lease.count(-std::exchange(lease.counted_, 0));
    if (overdrawn_ == &lease) overdrawn_ = nullptr;
  }
  return true;
}

void ByteBudget::Lease::count(std::size_t change) const {
  budget_.used_.fetch_add(change, std::memory_order_relaxed);
  client_->held_bytes.fetch_add(change, std::memory_order_relaxed);
  if (share_ != nullptr) share_->used.fetch_add(change, std::memory_order_relaxed);
}

void ByteBudget::Lease::require_possible(std::size_t bytes) const {
  if (bytes <= budget_.limit_ / 2) return;
  const Lock lock(budget_.mutex_);
  if (bytes <= budget_.most_for(*this)) return;
  fail(
      ErrorCode::kTooLarge,
      "the request needs {} of memory, and the daemon's max_bytes_in_flight leaves it {}; send less, or send "
      "numbers as binary data",
      format_bytes(bytes), format_bytes(budget_.most_for(*this)));
}

void ByteBudget::Lease::shrink_to(std::size_t bytes) {
  bytes_ = bytes;
  if (!is_large_) {
    if (bytes == 0) count(-std::exchange(counted_, 0));
    return;
  }
  const Lock lock(budget_.mutex_);
  if (bytes < counted_) count(bytes - std::exchange(counted_, bytes));
  is_large_ = bytes > 0;
  if (!is_large_ && budget_.overdrawn_ == this) budget_.overdrawn_ = nullptr;
  if (!is_large_) budget_.large_.erase(budget_.large_.iterator_to(*this));
}

void ByteBudget::Lease::change(std::size_t bytes, Use use) {
  if (bytes <= bytes_) return shrink_to(bytes);
  if (!is_large_) {
    constexpr std::size_t kLeastCounted =
        1024;  // so that a tiny request touches the shared counts just twice
    const std::size_t rounded = std::max(bytes, std::min(kLeastCounted, budget_.allowance_));
    if (bytes > counted_ &&
        client_->held_bytes.load(std::memory_order_relaxed) + (rounded - counted_) <= budget_.allowance_)
      count(rounded - std::exchange(counted_, rounded));
    if (bytes <= counted_) {
      bytes_ = bytes;
      return;
    }
  }
  const bool is_reply = use == Use::kReply;
  if (!is_reply) require_possible(bytes);
  const Lock lock(budget_.mutex_);
  const std::size_t more = bytes - counted_;
  const std::size_t others = use == Use::kArrivals ? 0 : client_->held_bytes.load() - counted_;
  const bool is_greedy = others > budget_.allowance_ && others + (is_reply ? 0 : bytes) > budget_.limit_ / 2;
  while (is_greedy || (budget_.overdrawn_ != this && !budget_.has_room(*this, more))) {
    if (!is_greedy && is_reply && budget_.overdrawn_ == nullptr) {
      budget_.overdrawn_ = this;
    } else if (is_greedy || !budget_.close_a_stalled_client(*client_)) {
      fail(ErrorCode::kOverloaded, "the requests in flight fill its share of {}; retry later",
           format_bytes(budget_.limit_));
    }
  }
  if (!std::exchange(is_large_, true)) {
    budget_.large_.push_back(*this);
    if (waits_since_.load() != kNever) set_served(false);
  }
  count(more);
  bytes_ = counted_ = bytes;
}

}  // namespace sluice
