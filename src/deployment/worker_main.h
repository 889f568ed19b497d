#pragma once

namespace sluice {

// All of a worker process. Returns its exit code.
int run_worker();

}  // namespace sluice
