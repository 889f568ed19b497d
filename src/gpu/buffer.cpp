#include "gpu/buffer.h"

#include <algorithm>
#include <functional>

namespace sluice::gpu {

Buffer::~Buffer() {
  try {
    settle();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the driver has noted a fatal fault
  }
}

std::vector<EventPtr> Buffer::before_reading() const {
  const Lock lock(mutex_);
  return ready_ ? std::vector{ready_} : std::vector<EventPtr>();
}

// Each reader has waited for the writer.
std::vector<EventPtr> Buffer::before_writing() const {
  const Lock lock(mutex_);
  return consumed_.empty() && ready_ ? std::vector{ready_} : consumed_;
}

// A weight that is also an output is read in every run, and never written.
void Buffer::was_read(EventPtr consumed) {
  constexpr std::size_t kManyReaders = 16;
  const Lock lock(mutex_);
  if (consumed_.size() >= kManyReaders) std::erase_if(consumed_, std::mem_fn(&Event::done));
  consumed_.push_back(std::move(consumed));
}

void Buffer::was_written(EventPtr ready) {
  const Lock lock(mutex_);
  ready_ = std::move(ready);
  consumed_.clear();
}

bool Buffer::settled() {
  if (!std::ranges::all_of(before_writing(), &Event::done)) return false;
  was_written(nullptr);
  return true;
}

void Buffer::settle() {
  for (const EventPtr& event : before_writing()) event->wait();
  was_written(nullptr);
}

}  // namespace sluice::gpu
