#include "platform/affinity.h"

#include <pthread.h>

#include <array>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/thread.h"
#include "platform/machine.h"

namespace sluice {

bool pins_threads() {
  return usable_cpus().size() >= allowed_cpus().size();
}

void pin_thread(std::thread::native_handle_type thread, int cpu) {
  if (!pins_threads()) return;
  std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE> mask{};
  CPU_SET_S(cpu, sizeof mask, mask.data());
  if (const int error = pthread_setaffinity_np(thread, sizeof mask, mask.data())) {
    fail("cannot pin a thread to CPU {}: {}", cpu, system_error_text(error));
  }
}

}  // namespace sluice
