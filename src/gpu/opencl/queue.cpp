#include "gpu/opencl/queue.h"

#include <utility>

namespace sluice::gpu::opencl {
namespace {

cl_mem memory_of(const void* address) {
  return static_cast<cl_mem>(const_cast<void*>(address));  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

// A marker need not fail when a command before it does, so a Marker checks those commands' events too.
class Marker final : public Event {
 public:
  Marker(EventHandle marker, std::vector<EventHandle> commands)
      : marker_(std::move(marker)), commands_(std::move(commands)) {}

  cl_event handle() const { return marker_.get(); }

  bool done() const override {
    if (status_of(marker_) != CL_COMPLETE) return false;
    for (const EventHandle& command : commands_) status_of(command);
    return true;
  }

  void wait() const override {
    cl_event marker = handle();
    check_ordering(clWaitForEvents(1, &marker), "clWaitForEvents");
    for (const EventHandle& command : commands_) status_of(command);
  }

  double seconds_since(const Event& earlier) const override {
    return static_cast<double>(nanoseconds() - static_cast<const Marker&>(earlier).nanoseconds()) / 1e9;
  }

 private:
  static cl_int status_of(const EventHandle& event) {
    cl_int status = CL_COMPLETE;
    check_ordering(
        clGetEventInfo(event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr),
        "clGetEventInfo");
    check_ordering(status, "a command");
    return status;
  }

  // A driver that does not time markers must not fail the request.
  std::int64_t nanoseconds() const {
    cl_ulong time = 0;
    clGetEventProfilingInfo(handle(), CL_PROFILING_COMMAND_END, sizeof time, &time, nullptr);
    return static_cast<std::int64_t>(time);
  }

  EventHandle marker_;
  std::vector<EventHandle> commands_;
};

}  // namespace

Queue::Queue(cl_context context, cl_device_id device)
    : handle_(create<QueueHandle>("clCreateCommandQueue", clCreateCommandQueue, context, device,
                                  CL_QUEUE_PROFILING_ENABLE)) {}

template <typename Enqueue, typename... Arguments>
void Queue::enqueue(const char* call, const Enqueue& function, Arguments... arguments) {
  cl_event event = nullptr;
  check(function(handle_.get(), arguments..., 0, nullptr, &event), call);
  unrecorded_.emplace_back(event);
}

// The queue is flushed, or another queue could wait for the marker forever.
EventPtr Queue::record() {
  cl_event event = nullptr;
  check_ordering(clEnqueueMarkerWithWaitList(handle_.get(), 0, nullptr, &event),
                 "clEnqueueMarkerWithWaitList");
  EventPtr marker = std::make_shared<Marker>(EventHandle(event), std::exchange(unrecorded_, {}));
  check_ordering(clFlush(handle_.get()), "clFlush");
  return marker;
}

void Queue::wait(const Event& event) {
  cl_event marker = static_cast<const Marker&>(event).handle();
  check(clEnqueueBarrierWithWaitList(handle_.get(), 1, &marker, nullptr), "clEnqueueBarrierWithWaitList");
}

void Queue::upload(void* device, const void* host, std::size_t bytes) {
  enqueue("clEnqueueWriteBuffer", clEnqueueWriteBuffer, memory_of(device), CL_FALSE, 0, bytes, host);
}

void Queue::download(void* host, const void* device, std::size_t bytes) {
  enqueue("clEnqueueReadBuffer", clEnqueueReadBuffer, memory_of(device), CL_FALSE, 0, bytes, host);
}

void Queue::copy(void* to, const void* from, std::size_t bytes) {
  enqueue("clEnqueueCopyBuffer", clEnqueueCopyBuffer, memory_of(from), memory_of(to), 0, 0, bytes);
}

void Queue::zero(void* device, std::size_t bytes) {
  constexpr cl_uchar kZero = 0;
  enqueue("clEnqueueFillBuffer", clEnqueueFillBuffer, memory_of(device), &kZero, sizeof kZero, 0, bytes);
}

void Queue::launch(Kernel& kernel, const Launch& launch) {
  cl_kernel handle = static_cast<ClKernel&>(kernel).handle.get();
  for (cl_uint i = 0; i < launch.arguments.size(); ++i)
    check(clSetKernelArg(handle, i, launch.argument_sizes[i], launch.arguments[i]), "clSetKernelArg");
  std::array<std::size_t, 3> threads{};
  for (std::size_t axis = 0; axis < threads.size(); ++axis)
    threads[axis] = launch.grid[axis] * launch.block[axis];
  enqueue("clEnqueueNDRangeKernel", clEnqueueNDRangeKernel, handle, 3, nullptr, threads.data(),
          launch.block.data());
}

}  // namespace sluice::gpu::opencl
