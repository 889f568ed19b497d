#include "daemon/signals.h"

#include <csignal>
#include <thread>
#include <utility>

#include "base/mutex.h"
#include "base/scratch_dir.h"
#include "base/thread.h"

namespace sluice {
namespace {

struct SignalState {
  Mutex mutex;
  Condition changed;
  bool expects_reloads SLUICE_GUARDED_BY(mutex) = false;
  bool expects_stop SLUICE_GUARDED_BY(mutex) = false;
  bool reload_asked SLUICE_GUARDED_BY(mutex) = false;
  bool stop_asked SLUICE_GUARDED_BY(mutex) = false;
};

SignalState& signal_state() {
  static auto* state = new SignalState;  // never destroyed: a signal may come during exit
  return *state;
}

// Returns whether the signal was expected.
bool note_signal(int number) {
  SignalState& state = signal_state();
  const Lock lock(state.mutex);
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
    std::_Exit(128 + number);  // the first process of a container is spared a signal's default action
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
  const Lock lock(signal_state().mutex);
  signal_state().expects_reloads = true;
}

void expect_stop_signal() {
  const Lock lock(signal_state().mutex);
  signal_state().expects_stop = true;
}

SignalRequest wait_for_signal() {
  SignalState& state = signal_state();
  const Lock lock(state.mutex);
  while (!state.stop_asked && !std::exchange(state.reload_asked, false)) state.changed.wait(state.mutex);
  return state.stop_asked ? SignalRequest::kStop : SignalRequest::kReload;
}

}  // namespace sluice
