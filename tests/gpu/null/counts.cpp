#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

#include "tests/gpu/null/null_gpu.h"

namespace null_gpu {
namespace {

struct Record {
  std::array<char, 56> name;
  std::int64_t count;
};

using Records = std::array<Record, 256>;

const char* variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets these
  return value != nullptr ? value : otherwise;
}

// A mapped file, so that a test can read a running daemon's counts.
Records& map_records() {
  const char* path = variable("NULL_GPU_COUNTS", nullptr);
  if (path == nullptr) return *new Records();
  const int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (file < 0 || ftruncate(file, sizeof(Records)) != 0) std::abort();
  void* records = mmap(nullptr, sizeof(Records), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return *static_cast<Records*>(records);
}

class Counts {
 public:
  static Counts& get() {
    static auto* counts = new Counts;  // never destroyed: the provider calls as the process ends
    return *counts;
  }

  // Returns the result that a call of this name is to have.
  int add(std::string_view name, std::int64_t amount) {
    const std::scoped_lock lock(mutex_);
    auto found = by_name_.find(name);
    if (found == by_name_.end()) {
      Record& record = records_.at(by_name_.size());
      name.copy(record.name.data(), record.name.size());
      found = by_name_.emplace(name, &record).first;
    }
    found->second->count += amount;
    return name == failing_call_ && found->second->count > calls_before_failing_ ? failure_ : 0;
  }

 private:
  Counts() {
    std::istringstream(variable("NULL_GPU_FAIL", "")) >> failing_call_ >> failure_ >> calls_before_failing_;
  }

  std::mutex mutex_;
  Records& records_ = map_records();
  std::map<std::string, Record*, std::less<>> by_name_;
  std::string failing_call_;
  int failure_ = 0;
  int calls_before_failing_ = 0;
};

}  // namespace

void count(std::string_view name, std::int64_t amount) {
  Counts::get().add(name, amount);
}

int call(std::string_view name) {
  return Counts::get().add(name, 1);
}

int enqueue(std::string_view name, const void* stream) {
  constexpr std::uintptr_t kLastDefaultStream = 2;  // null, the legacy one and the thread's own
  if (reinterpret_cast<std::uintptr_t>(stream) <= kLastDefaultStream) count("stream 0");
  return call(name);
}

void* new_handle() {
  static std::atomic<std::uintptr_t> next = 16;
  return reinterpret_cast<void*>(next += 16);  // NOLINT(performance-no-int-to-ptr): it is never followed
}

}  // namespace null_gpu
