#pragma once

#include <string>
#include <thread>

namespace sluice {

// Throws if the system refuses, so that a stage never runs unpinned by accident.
void pin_thread(std::thread::native_handle_type thread, int cpu);

// The name that `top` and debuggers show, cut to 15 bytes.
void name_thread(std::thread::native_handle_type thread, const std::string& name);

}  // namespace sluice
