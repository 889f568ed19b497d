#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The seam between Sluice and a module for one kind of GPU. It needs the standard library alone. Calls throw
// std::runtime_error, and any thread may make them unless a class says otherwise.
namespace sluice::gpu {

// A place in one stream's work.
class Event {
 public:
  virtual ~Event() = default;

  virtual bool done() const = 0;
  virtual void wait() const = 0;  // blocks the caller without spinning

  // Measured by the device's clock. Both events must be done, and of one device.
  virtual double seconds_since(const Event& earlier) const = 0;
};

using EventPtr = std::shared_ptr<const Event>;

// The events around some work.
struct Interval {
  EventPtr began;
  EventPtr ended;

  double seconds() const { return ended->seconds_since(*began); }
};

// A function of a Program. One thread at a time may launch it.
class Kernel {
 public:
  virtual ~Kernel() = default;
};

class Program {
 public:
  virtual ~Program() = default;

  // The program must outlive the kernel.
  virtual std::unique_ptr<Kernel> kernel(const std::string& name) = 0;

  // The address of a variable in the device's memory.
  virtual void* variable(const std::string& name) = 0;
};

struct Launch {
  std::array<std::size_t, 3> grid{1, 1, 1};   // in blocks
  std::array<std::size_t, 3> block{1, 1, 1};  // in threads
  std::size_t shared_bytes = 0;
  std::span<void*> arguments;  // each points at a value
  std::span<const std::size_t> argument_sizes;
};

// Work that runs in order, and later. One thread at a time adds to it. A device address is a handle: it
// cannot be read, and nothing may be added to it.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void* native() const = 0;  // a cudaStream_t or a cl_command_queue

  virtual EventPtr record() = 0;
  virtual void wait(const Event& event) = 0;  // holds back later work, and not the caller

  // The host's memory must stay until a later event is done. The sizes are above 0.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void zero(void* device, std::size_t bytes) = 0;
  virtual void launch(Kernel& kernel, const Launch& launch) = 0;
};

enum class Memory : std::uint8_t { kDevice, kPinned };

// One open device. All that comes from it keeps it open.
class Context {
 public:
  virtual ~Context() = default;

  virtual std::unique_ptr<Stream> make_stream() = 0;

  // Null if there is no room. Freeing the memory may wait for the whole device, and no work may be using it.
  virtual std::shared_ptr<void> allocate(Memory memory, std::size_t bytes) = 0;

  virtual std::uint64_t free_bytes() = 0;

  // `image` is PTX or a binary for CUDA, and source text for OpenCL.
  virtual std::shared_ptr<Program> load(std::string_view image) = 0;

  // Calls `work`, in which an engine may allocate, free or load kernels by itself. That could deadlock with a
  // link's copy that is half launched, so no link launches meanwhile.
  virtual void call_engine(const std::function<void()>& work) { work(); }
};

enum class LinkKind : std::uint8_t { kPeer, kNccl };

// Copies from one device's memory to another's.
class Link {
 public:
  virtual ~Link() = default;

  // The copy starts when all of `after` are done. The interval is the receiver's, and covers both ends.
  virtual Interval copy(void* to, const void* from, std::size_t bytes, std::span<const EventPtr> after) = 0;
};

struct DeviceInfo {
  std::string name;
  std::uint64_t memory_bytes = 0;
  std::vector<int> peers;  // the devices whose memory this one can reach
  bool is_cpu = false;     // as with OpenCL on PoCL
};

// A module's one object, which lives as long as the process.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual const std::vector<DeviceInfo>& devices() const = 0;
  virtual std::shared_ptr<Context> open(int device) = 0;

  // An NCCL call or copy that takes longer than `timeout` is a fatal fault.
  virtual std::unique_ptr<Link> connect(Context& from, Context& to, LinkKind kind,
                                        std::chrono::milliseconds timeout) = 0;

  // The first failure that only a new process can get over.
  virtual std::optional<std::string> fatal_fault() const = 0;
};

}  // namespace sluice::gpu

// What a module exports. Throws, naming the cause, if the machine has no such device. The number changes
// with this file.
extern "C" [[gnu::visibility("default")]] sluice::gpu::Driver* sluice_gpu_driver_2();
