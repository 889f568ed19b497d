#pragma once

#include <functional>

#include "gpu/gpu.h"

namespace sluice::gpu {

// One stage's streams on a GPU. There are three, so that a run's copies overlap its neighbours' compute.
struct StreamSet {
  explicit StreamSet(std::shared_ptr<Gpu> opened)
      : gpu(std::move(opened)),
        in(gpu->context().make_stream()),
        compute(gpu->context().make_stream()),
        out(gpu->context().make_stream()) {}

  std::shared_ptr<Gpu> gpu;
  std::unique_ptr<Stream> in;
  std::unique_ptr<Stream> compute;
  std::unique_ptr<Stream> out;
};

// One run on a StreamSet. Calls only enqueue, and one thread at a time may enqueue on a StreamSet. Any thread
// may then wait for the run. After a call has thrown, what was enqueued must still be waited for.
class GpuRun {
 public:
  explicit GpuRun(StreamSet& streams) : streams_(streams) {}
  ~GpuRun();  // waits for any work that is still under way
  GpuRun(const GpuRun&) = delete;
  GpuRun& operator=(const GpuRun&) = delete;

  // upload and fetch return a buffer on this GPU. `host` must stay valid until the run ends.
  BufferPtr upload(const void* host, std::size_t bytes);
  BufferPtr fetch(Link& link, const BufferPtr& from, std::size_t bytes);

  // Call once. `work` enqueues on the stream, reads only `inputs`, and writes only output or adopt buffers.
  void compute(std::span<const BufferPtr> inputs, const std::function<void(Stream&)>& work);
  BufferPtr output(std::size_t bytes);
  BufferPtr adopt(std::shared_ptr<void> memory, std::size_t bytes);  // for memory that an engine allocated

  // Returns host memory that is filled by the time the run ends.
  std::shared_ptr<void> download(const BufferPtr& from, std::size_t bytes);

  // Throws if any of the work failed. Call before computing() and copy_seconds().
  void wait();
  const Interval& computing() const { return computing_; }
  double copy_seconds() const;

 private:
  StreamSet& streams_;
  std::vector<Interval> copies_;
  Interval computing_;
  std::vector<EventPtr> ends_;  // the end of each copy and of the compute, in order
  std::vector<BufferPtr> outputs_;
  std::vector<std::shared_ptr<void>> in_use_;  // memory that no event guards
};

}  // namespace sluice::gpu
