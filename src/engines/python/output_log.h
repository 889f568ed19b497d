#pragma once

#include <string>
#include <thread>

#include "base/descriptor.h"

namespace sluice::python {

// Logs what a process prints, a line at a time. It has a thread of its own, so a print never waits for a
// call.
class OutputLog {
 public:
  OutputLog(Descriptor pipe, std::string label);
  ~OutputLog();  // logs what the pipe still holds
  OutputLog(const OutputLog&) = delete;
  OutputLog& operator=(const OutputLog&) = delete;

 private:
  void follow();

  const Descriptor pipe_;
  const Descriptor stop_;
  const std::string label_;
  std::jthread thread_;
};

}  // namespace sluice::python
