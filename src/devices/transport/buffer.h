#pragma once

#include <mutex>

#include "devices/driver.h"

namespace sluice::gpu {

// Device or pinned memory, with the events that order its use: a reader must wait until it is ready, and a
// writer until it is consumed as well. So a handle can be dropped while work is still under way. Thread-safe.
class Buffer {
 public:
  // `memory` owns whatever keeps the address valid.
  Buffer(const Context& home, std::shared_ptr<void> memory, std::size_t capacity)
      : home_(&home), memory_(std::move(memory)), capacity_(capacity) {}
  ~Buffer();  // waits until it is consumed
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const Context* home() const { return home_; }
  void* data() const { return memory_.get(); }
  std::size_t capacity() const { return capacity_; }

  std::vector<EventPtr> before_reading() const;
  std::vector<EventPtr> before_writing() const;

  // The work that the event ends must have waited for the events above.
  void was_read(EventPtr consumed);
  void was_written(EventPtr ready);

  // Whether the host may write it at once; and the wait for that.
  bool settled();
  void settle();

 private:
  const Context* home_;
  const std::shared_ptr<void> memory_;
  const std::size_t capacity_;

  mutable std::mutex mutex_;
  EventPtr ready_;
  std::vector<EventPtr> consumed_;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace sluice::gpu
