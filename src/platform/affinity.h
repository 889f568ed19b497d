#pragma once

#include <future>
#include <thread>

namespace sluice {

// False under a CPU quota that is less than the allowed CPUs: others then use the same cores, and only the
// kernel knows which are free.
bool pins_threads();

// Does nothing unless `pins_threads`. Throws if the system refuses.
void pin_thread(std::thread::native_handle_type thread, int cpu);

// Calls `function` on a new thread that is pinned to this CPU, and waits for its result.
template <typename Function>
auto call_pinned(int cpu, const Function& function) {
  const auto pinned = [&] {
    pin_thread(pthread_self(), cpu);
    return function();
  };
  return std::async(std::launch::async, pinned).get();
}

}  // namespace sluice
