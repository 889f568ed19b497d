#include "daemon/signals.h"

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>

#include "core/scratch_dir.h"
#include "core/thread.h"

namespace sluice {
namespace {

struct SignalState {
  std::mutex mutex;
  std::condition_variable changed;
  bool expects_reloads = false;
  bool expects_stop = false;
  bool reload_asked = false;
  bool stop_asked = false;
};

SignalState& signal_state() {
  static auto* state = new SignalState;  // never destroyed: a signal may come during exit
  return *state;
}

// Returns whether it was expected.
bool note_signal(int number) {
  SignalState& state = signal_state();
  const std::scoped_lock lock(state.mutex);
  const bool expected = number == SIGHUP ? state.expects_reloads : std::exchange(state.expects_stop, false);
  if (expected) (number == SIGHUP ? state.reload_asked : state.stop_asked) = true;
  state.changed.notify_all();
  return expected;
}

void watch(sigset_t signals, bool ignores_hang_up) {
  for (int number = 0; sigwait(&signals, &number) == 0;) {
    if (note_signal(number) || (number == SIGHUP && ignores_hang_up)) continue;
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
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // a closed log must not end the daemon
  std::signal(SIGXFSZ, SIG_IGN);  // a write past a size limit fails like any other

  std::thread watcher(watch, signals, hang_up.sa_handler == SIG_IGN);  // as under nohup
  name_thread(watcher.native_handle(), "signals");
  watcher.detach();
}

void expect_reload_signals() {
  const std::scoped_lock lock(signal_state().mutex);
  signal_state().expects_reloads = true;
}

void expect_stop_signal() {
  const std::scoped_lock lock(signal_state().mutex);
  signal_state().expects_stop = true;
}

void ask_to_stop() {
  const std::scoped_lock lock(signal_state().mutex);
  signal_state().stop_asked = true;
  signal_state().changed.notify_all();
}

SignalRequest wait_for_signal() {
  SignalState& state = signal_state();
  std::unique_lock lock(state.mutex);
  state.changed.wait(lock, [&] { return state.stop_asked || std::exchange(state.reload_asked, false); });
  return state.stop_asked ? SignalRequest::kStop : SignalRequest::kReload;
}

}  // namespace sluice
