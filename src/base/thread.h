#pragma once

#include <string>
#include <thread>

namespace sluice {

inline constexpr int kMaxCpus = 8192;

// The name that `top` and debuggers show, cut to 15 bytes.
void name_thread(std::thread::native_handle_type thread, const std::string& name);

}  // namespace sluice
