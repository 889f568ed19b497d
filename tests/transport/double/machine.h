#pragma once

#include <cuda.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

// The state of a machine with GPUs that the doubles of CUDA, NCCL and the CUDA provider share.
//
// Each stream is a thread that pauses at random. A device address faults if the host touches it. Each access
// is checked against vector clocks, so one that no event orders ends the process even if it happened to come
// late enough. So does a leak.
//
// Orders are words and numbers, several joined by ';', from $CUDA_DOUBLE at the start, from the file
// $CUDA_DOUBLE_ORDERS whenever it appears, or through cuda_double_order:
//   devices N, memory BYTES, delay MICROSECONDS
//   no-peer, bad-peer (copies arrive as zeros), lose-sends
//   fail CALL CODE [N], skip CALL [N]: once, after N more such calls
// Copies and launches are appended to the file $CUDA_DOUBLE_LOG, as JSON.
namespace cuda_double {

using VectorClock = std::map<int, std::uint64_t>;  // by stream: how much of its work is known to be over
using Lock = std::unique_lock<std::mutex>;

[[noreturn]] void violation(const std::string& what);

struct Allocation {
  int device = -1;  // -1 for pinned memory
  std::size_t bytes = 0;
  std::vector<std::byte> contents;  // of device memory
  VectorClock last_write;
  VectorClock reads;
};

// A stream's work as it runs. It holds the machine's lock.
struct Work {
  // The real place of device or host memory.
  std::byte* read(const void* address, std::size_t bytes, std::optional<int> owner) const;
  std::byte* write(const void* address, std::size_t bytes, std::optional<int> owner) const;

  // Releases the machine's lock while it waits. Returns false after a sticky error.
  bool wait_until(const std::function<bool()>& ready) const;

  int stream;
  int device;
  VectorClock clock;
  Lock& lock;
};

class Stream {
 public:
  Stream(int number, int device_number);
  ~Stream();  // runs what is left; the caller must not hold the lock
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  void enqueue(std::function<void(const Work&)> work, bool takes_time = true);

  const int id;
  const int device;
  VectorClock clock;

 private:
  struct Queued {
    std::function<void(const Work&)> work;
    VectorClock clock;
    bool takes_time;
  };

  void run();

  std::deque<Queued> queue_;
  bool closed_ = false;
  std::thread thread_;
};

void merge(VectorClock& into, const VectorClock& from);

// Every member of Machine is guarded by `mutex`.
struct Machine {
  static Machine& get();

  void obey(const std::string& orders);
  int ordered_result(const std::string& call);  // 0, an error's code, or kSkip
  static constexpr int kSkip = -1;

  // The allocation that holds this address, and where it starts. Null if there is none.
  std::pair<Allocation*, const std::byte*> find(const void* address);
  void log(const std::string& fields) const;

  std::mutex mutex;
  std::condition_variable changed;

  int devices = 3;
  std::size_t memory = std::size_t{1} << 30U;
  int delay = 200;
  std::set<std::string> flags;
  std::map<std::string, std::pair<int, int>> faults;  // by call: the result, and the calls to let pass first
  int sticky_error = 0;
  std::size_t unlaunched_halves = 0;  // of NCCL's copies

  std::map<const std::byte*, Allocation> allocations;
  std::map<std::string, int> live;  // objects, by kind
  VectorClock seen_by_host;
};

inline Stream& stream_of(CUstream handle) {
  if (handle == nullptr) violation("the default stream is used");
  return *reinterpret_cast<Stream*>(handle);
}

int& current_device();  // this thread's, or -1

}  // namespace cuda_double

extern "C" void cuda_double_order(const char* orders);
extern "C" int cuda_double_live_objects();
