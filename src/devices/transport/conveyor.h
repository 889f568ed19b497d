#pragma once

#include <functional>

#include "devices/transport/gpu.h"

namespace sluice::gpu {

// One stage's streams on a GPU. There are three, so that a run's copies overlap its neighbours' compute.
struct Conveyor {
  explicit Conveyor(std::shared_ptr<Gpu> opened)
      : gpu(std::move(opened)),
        in(gpu->context().make_stream()),
        compute(gpu->context().make_stream()),
        out(gpu->context().make_stream()) {}

  std::shared_ptr<Gpu> gpu;
  std::unique_ptr<Stream> in;
  std::unique_ptr<Stream> compute;
  std::unique_ptr<Stream> out;
};

// One run on a conveyor. Its calls only enqueue, and one thread at a time makes those of all the conveyor's
// trips. Any thread may then wait for it. After a call has thrown, what was enqueued must still be waited
// for.
class Trip {
 public:
  explicit Trip(Conveyor& conveyor) : conveyor_(conveyor) {}
  ~Trip();  // waits, if that was not done
  Trip(const Trip&) = delete;
  Trip& operator=(const Trip&) = delete;

  // Both give a buffer on this GPU. `host` must stay until the trip ends.
  BufferPtr upload(const void* host, std::size_t bytes);
  BufferPtr fetch(Link& link, const BufferPtr& from, std::size_t bytes);

  // Once. `work` enqueues on the stream, reads only `inputs`, and writes only buffers from the next two.
  void compute(std::span<const BufferPtr> inputs, const std::function<void(Stream&)>& work);
  BufferPtr output(std::size_t bytes);
  BufferPtr adopt(std::shared_ptr<void> memory, std::size_t bytes);  // that an engine allocated

  // Memory of the host's that is filled when the trip ends.
  std::shared_ptr<void> download(const BufferPtr& from, std::size_t bytes);

  // Throws if any of the work failed. After it, the rest may be asked.
  void wait();
  const Interval& computing() const { return computing_; }
  double copy_seconds() const;

 private:
  Conveyor& conveyor_;
  std::vector<Interval> copies_;
  Interval computing_;
  std::vector<EventPtr> ends_;  // of all its work, in order
  std::vector<BufferPtr> outputs_;
  std::vector<std::shared_ptr<void>> in_use_;  // memory that no event guards
};

}  // namespace sluice::gpu
