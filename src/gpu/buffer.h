#pragma once

#include "base/mutex.h"
#include "gpu/driver.h"

namespace sluice::gpu {

// Device or pinned memory, with the events that order its use: a reader must wait until it is ready, and a
// writer until it is consumed as well. So a handle can be dropped while work is still under way. Thread-safe.
class Buffer {
 public:
  // `memory` owns whatever keeps the address valid.
  Buffer(const Context& home, std::shared_ptr<void> memory, std::size_t capacity)
      : home_(&home), memory_(std::move(memory)), capacity_(capacity) {}
  ~Buffer();  // waits for the work that uses the buffer
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const Context* home() const { return home_; }
  void* data() const { return memory_.get(); }
  std::size_t capacity() const { return capacity_; }

  std::vector<EventPtr> before_reading() const;
  std::vector<EventPtr> before_writing() const;

  // The work that the event ends must have waited for before_reading() or before_writing().
  void was_read(EventPtr consumed);
  void was_written(EventPtr ready);

  bool settled();  // whether the host may write the buffer at once
  void settle();   // waits until the host may write the buffer

 private:
  const Context* home_;
  const std::shared_ptr<void> memory_;
  const std::size_t capacity_;

  mutable Mutex mutex_;
  EventPtr ready_ SLUICE_GUARDED_BY(mutex_);
  std::vector<EventPtr> consumed_ SLUICE_GUARDED_BY(mutex_);
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace sluice::gpu
