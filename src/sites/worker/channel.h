#pragma once

#include <optional>
#include <string>

#include "base/descriptor.h"
#include "base/mutex.h"

namespace sluice::worker {

// Whole messages, in order, over the socket between the daemon and one worker.
class Channel {
 public:
  struct Closed : std::exception {};

  // Without `blocks`, what the socket has no room for waits in memory, and `receive` sends it.
  Channel(Descriptor socket, bool blocks) : socket_(std::move(socket)), blocks_(blocks) {}

  // Any thread may send. A message to a peer that has gone is dropped.
  void send(std::string_view message);

  // One thread at a time receives. Nothing if no whole message comes in time. Throws Closed after the last
  // one.
  std::optional<std::string> receive(Clock::duration timeout);

 private:
  void flush() SLUICE_REQUIRES(mutex_);

  Descriptor socket_;
  bool blocks_;
  Mutex mutex_;
  std::string unsent_ SLUICE_GUARDED_BY(mutex_);
  std::atomic<bool> has_unsent_ = false;
  std::string received_;
  std::size_t taken_ = 0;  // of the bytes in received_
};

}  // namespace sluice::worker
