#pragma once

namespace sluice {

// Call first in main, before any thread exists. From then on SIGINT, SIGTERM and SIGHUP remove the process's
// temporary folders before they end it.
void handle_signals();

// Makes the next such signal a request to stop, which wait_for_stop returns on. A second one ends the
// process.
void expect_stop_signal();
void wait_for_stop();

}  // namespace sluice
