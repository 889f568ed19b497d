#pragma once

#include <cstdint>

namespace sluice {

// Call first in main, before any thread exists. From then on SIGINT, SIGTERM and SIGHUP remove the process's
// temporary folders before they end it.
void handle_signals();

// Makes SIGHUP a request to reload. Those that come before wait_for_signal are kept for it.
void expect_reload_signals();

// Makes the next SIGINT or SIGTERM a request to stop. A second one ends the process.
void expect_stop_signal();

enum class SignalRequest : std::uint8_t { kReload, kStop };

SignalRequest wait_for_signal();

}  // namespace sluice
