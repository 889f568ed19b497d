#pragma once

#include <memory>

#include "pipeline/remote_options.h"
#include "platform/device.h"

namespace sluice {
class Frame;
}

namespace sluice::remote {

// A host's links to those that read its stage. It dials only the devices that it was made with, and only when
// asked to. A run's route names a host by the id in its welcome. Thread-safe.
class Neighbours {
 public:
  static std::shared_ptr<Neighbours> make(std::string stage, std::vector<Device> devices,
                                          RemoteOptions options);
  virtual ~Neighbours() = default;

  // Dials those that have no link, without waiting.
  virtual void dial() = 0;

  // Likewise, if this host has none, and it is time to try again.
  virtual void prepare_for(std::string_view host) = 0;

  // Sends a delivery. Calls `done` once, on any thread, with whether that host has taken it.
  virtual void deliver(Frame frame, const std::function<void(bool)>& done) = 0;
};

}  // namespace sluice::remote
