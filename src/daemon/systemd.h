#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/clock.h"
#include "core/descriptor.h"

// What systemd tells a service through its environment, and what the service tells systemd. Without systemd,
// these do nothing. Any thread may call them.
namespace sluice::systemd {

// One state, such as "READY=1", and a line for `systemctl status` unless it is empty.
void notify(std::string_view state, std::string_view status = {});

void notify_reloading();

// The longest that may pass between two "WATCHDOG=1".
std::optional<Clock::duration> watchdog_period();

// From socket units, by their FileDescriptorName=. Call it once.
std::multimap<std::string, Descriptor> take_sockets();

}  // namespace sluice::systemd
