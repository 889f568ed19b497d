#pragma once

#include <future>
#include <string>
#include <thread>

namespace sluice {

inline constexpr int kMaxCpus = 8192;

// Throws if the system refuses, so that a stage never runs unpinned by accident.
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

// The name that `top` and debuggers show, cut to 15 bytes.
void name_thread(std::thread::native_handle_type thread, const std::string& name);

}  // namespace sluice
