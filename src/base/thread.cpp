#include "base/thread.h"

#include <pthread.h>

namespace sluice {

void name_thread(std::thread::native_handle_type thread, const std::string& name) {
  pthread_setname_np(thread, name.substr(0, 15).c_str());
}

}  // namespace sluice
