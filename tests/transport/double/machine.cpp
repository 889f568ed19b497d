#include "tests/transport/double/machine.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

namespace cuda_double {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets these
  return value != nullptr ? value : "";
}

bool covers(const VectorClock& clock, const VectorClock& accesses) {
  for (const auto& [stream, time] : accesses) {
    if (!clock.contains(stream) || clock.at(stream) < time) return false;
  }
  return true;
}

std::byte* touch(const Work& work, const void* address, std::size_t bytes, std::optional<int> owner,
                 bool writes) {
  auto* const place = static_cast<std::byte*>(const_cast<void*>(address));  // NOLINT(*-const-cast)
  const auto [allocation, start] = Machine::get().find(address);
  if (allocation == nullptr && !owner) return place;  // pageable
  if (allocation == nullptr) violation("device memory is used that is not allocated");
  if (allocation->device != owner.value_or(-1)) violation("memory is used on the wrong device");
  if (place + bytes > start + allocation->bytes) violation("an access runs past the end of its allocation");
  if (!covers(work.clock, allocation->last_write))
    violation("memory is used without a wait until it is ready");
  if (writes && !covers(work.clock, allocation->reads))
    violation("memory is written without a wait until it is consumed");
  if (writes) allocation->last_write = allocation->reads = {};
  (writes ? allocation->last_write : allocation->reads)[work.stream] = work.clock.at(work.stream);
  return owner ? allocation->contents.data() + (place - start) : place;
}

[[gnu::destructor]] void require_no_leak() {
  const Lock lock(Machine::get().mutex);
  for (const auto& [kind, count] : Machine::get().live) {
    if (count != 0) violation("leaked: " + std::to_string(count) + " " + kind);
  }
}

}  // namespace

void violation(const std::string& what) {
  std::fprintf(stderr, "CUDA double: %s\n", what.c_str());
  std::_Exit(70);
}

void merge(VectorClock& into, const VectorClock& from) {
  for (const auto& [stream, time] : from) into[stream] = std::max(into[stream], time);
}

int& current_device() {
  thread_local int device = -1;
  return device;
}

std::byte* Work::read(const void* address, std::size_t bytes, std::optional<int> owner) const {
  return touch(*this, address, bytes, owner, false);
}

std::byte* Work::write(const void* address, std::size_t bytes, std::optional<int> owner) const {
  return touch(*this, address, bytes, owner, true);
}

bool Work::wait_until(const std::function<bool()>& ready) const {
  Machine& machine = Machine::get();
  machine.changed.notify_all();
  machine.changed.wait(lock, [&] { return machine.sticky_error != 0 || ready(); });
  return machine.sticky_error == 0;
}

Stream::Stream(int number, int device_number)
    : id(number), device(device_number), thread_([this] { run(); }) {}

Stream::~Stream() {
  Lock lock(Machine::get().mutex);
  closed_ = true;
  Machine::get().changed.notify_all();
  lock.unlock();
  thread_.join();
}

void Stream::enqueue(std::function<void(const Work&)> work, bool takes_time) {
  merge(clock, Machine::get().seen_by_host);
  ++clock[id];
  queue_.push_back({std::move(work), clock, takes_time});
  Machine::get().changed.notify_all();
}

void Stream::run() {
  Machine& machine = Machine::get();
  std::minstd_rand random(id + 1);
  Lock lock(machine.mutex);
  while (machine.changed.wait(lock, [&] { return closed_ || !queue_.empty(); }), !queue_.empty()) {
    Queued next = std::move(queue_.front());
    queue_.pop_front();
    if (next.takes_time) {
      const std::chrono::microseconds pause(random() % (machine.delay + 1));
      lock.unlock();
      std::this_thread::sleep_for(pause);
      lock.lock();
    }
    if (machine.sticky_error == 0) next.work({id, device, std::move(next.clock), lock});
    machine.changed.notify_all();
  }
}

Machine& Machine::get() {
  static Machine* const machine = [] {
    auto* made = new Machine;  // never destroyed: it is asked about leaks last of all
    made->obey(variable("CUDA_DOUBLE"));
    return made;
  }();
  return *machine;
}

void Machine::obey(const std::string& orders) {
  std::istringstream all(orders);
  for (std::string order; std::getline(all, order, ';');) {
    std::istringstream words(order);
    std::string verb;
    std::string call;
    if (!(words >> verb)) continue;
    if (verb == "devices") {
      words >> devices;
    } else if (verb == "memory") {
      words >> memory;
    } else if (verb == "delay") {
      words >> delay;
    } else if (verb == "fail" && words >> call) {
      words >> faults[call].first >> faults[call].second;
    } else if (verb == "skip" && words >> call) {
      faults[call].first = kSkip;
      words >> faults[call].second;
    } else if (verb == "no-peer" || verb == "bad-peer" || verb == "lose-sends") {
      flags.insert(verb);
    } else {
      violation("no such order: " + order);
    }
  }
}

int Machine::ordered_result(const std::string& call) {
  static const std::string file = variable("CUDA_DOUBLE_ORDERS");
  if (std::string orders;
      !file.empty() && access(file.c_str(), F_OK) == 0 && std::getline(std::ifstream(file), orders)) {
    unlink(file.c_str());
    obey(orders);
  }
  const auto fault = faults.find(call);
  return fault == faults.end() || fault->second.second-- > 0 ? 0 : faults.extract(fault).mapped().first;
}

std::pair<Allocation*, const std::byte*> Machine::find(const void* address) {
  auto found = allocations.upper_bound(static_cast<const std::byte*>(address));
  if (found == allocations.begin()) return {};
  --found;
  if (address >= found->first + found->second.bytes) return {};
  return {&found->second, found->first};
}

void Machine::log(const std::string& fields) const {
  static const std::string file = variable("CUDA_DOUBLE_LOG");
  if (!file.empty()) std::ofstream(file, std::ios::app) << "{" + fields + "}\n";
}

}  // namespace cuda_double

void cuda_double_order(const char* orders) {
  const cuda_double::Lock lock(cuda_double::Machine::get().mutex);
  cuda_double::Machine::get().obey(orders);
}

int cuda_double_live_objects() {
  const cuda_double::Lock lock(cuda_double::Machine::get().mutex);
  int count = 0;
  for (const auto& [kind, each] : cuda_double::Machine::get().live) count += each;
  return count;
}
