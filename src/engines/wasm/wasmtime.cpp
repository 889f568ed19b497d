#include "engines/wasm/wasmtime.h"

#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "platform/installation.h"

namespace sluice::wasm::api {
namespace {

constexpr std::chrono::milliseconds kTick{10};

std::atomic<int> ticking_runs;

void* library() {
  static void* const handle = [] {
    const auto file = find_beside_sluice("sluice-wasmtime.so");
    if (!file) fail("it is WebAssembly, which needs the package sluice-wasm; install that");
    void* const opened = dlopen(file->c_str(), RTLD_NOW | RTLD_LOCAL);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): it is per thread
    if (opened == nullptr) fail("wasmtime does not load; install sluice-wasm again: {}", dlerror());
    return opened;
  }();
  return handle;
}

Engine* make_engine() {
  Config* const config = wasmtime().new_config();
  const auto set = [&](std::string_view option, bool value) {
    void (*const setter)(Config*, bool) = Symbol(fmt::format("wasmtime_config_{}_set", option).c_str());
    setter(config, value);
  };
  set("epoch_interruption", true);
  set("parallel_compilation", false);  // its threads would stay for good
  set("memory_may_move", false);       // weights are mapped into it
  for (const char* proposal : {"wasm_threads", "wasm_memory64", "wasm_multi_memory", "wasm_gc"})
    set(proposal, false);
  return wasmtime().new_engine(config);
}

[[noreturn]] void tick_while_anything_runs() {
  while (true) {
    ticking_runs.wait(0);
    std::this_thread::sleep_for(kTick);
    wasmtime().increment_epoch(engine());
  }
}

// A message is a backtrace, and then a list of causes that ends with the first.
std::string take_cause(Vector<char> message) {
  std::string_view text(message.data, message.size);
  text = trim(text.substr(0, text.find('\0')));
  text = trim(text.substr(text.rfind('\n') + 1));
  if (text.size() > 3 && text.substr(1).starts_with(": ")) text.remove_prefix(3);  // its number in the list
  std::string cause = printable(text);
  wasmtime().delete_text(&message);
  return cause;
}

}  // namespace

Symbol::Symbol(const char* name) : address_(dlsym(library(), name)) {
  if (address_ == nullptr) fail("wasmtime lacks {}; install sluice-wasm again", name);
}

const Functions& wasmtime() {
  static const Functions functions;
  return functions;
}

Engine* engine() {
  static Engine* const made = make_engine();
  return made;
}

void check(Error* error, Trap* trap) {
  Vector<char> message;
  if (error != nullptr) {
    wasmtime().message_of_error(error, &message);
    wasmtime().delete_error(error);
  } else if (trap != nullptr) {
    wasmtime().message_of_trap(trap, &message);
    wasmtime().delete_trap(trap);
  } else {
    return;
  }
  fail("{}", take_cause(message));
}

Ticking::Ticking() {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(tick_while_anything_runs).detach(); });
  if (ticking_runs++ == 0) ticking_runs.notify_one();
}

Ticking::~Ticking() {
  --ticking_runs;
}

}  // namespace sluice::wasm::api
