#include "daemon/signals.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <thread>

#include "core/scratch_dir.h"
#include "core/thread.h"

namespace sluice {
namespace {

enum class State : std::uint8_t { kFatal, kExpecting, kStopping };

std::atomic<State>& state() {
  static std::atomic<State> current = State::kFatal;
  return current;
}

void watch(sigset_t signals) {
  for (int number = 0; sigwait(&signals, &number) == 0;) {
    if (State expected = State::kExpecting; state().compare_exchange_strong(expected, State::kStopping)) {
      state().notify_all();
      continue;
    }
    ScratchDir::remove_all_before_exit();
    std::signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(number);
  }
}

}  // namespace

void handle_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // respects nohup
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // a closed log must not end the daemon
  std::signal(SIGXFSZ, SIG_IGN);  // a write past a size limit fails like any other

  std::thread watcher(watch, signals);
  name_thread(watcher.native_handle(), "signals");
  watcher.detach();
}

void expect_stop_signal() {
  state().store(State::kExpecting);
}

void wait_for_stop() {
  state().wait(State::kExpecting);
}

}  // namespace sluice
