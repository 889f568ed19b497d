#include "base/thread.h"

#include <pthread.h>

#include <array>

#include "base/descriptor.h"
#include "base/error.h"

namespace sluice {

void pin_thread(std::thread::native_handle_type thread, int cpu) {
  std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE> mask{};
  CPU_SET_S(cpu, sizeof mask, mask.data());
  if (const int error = pthread_setaffinity_np(thread, sizeof mask, mask.data())) {
    fail("cannot pin a thread to CPU {}: {}", cpu, system_error_text(error));
  }
}

void name_thread(std::thread::native_handle_type thread, const std::string& name) {
  pthread_setname_np(thread, name.substr(0, 15).c_str());
}

}  // namespace sluice
