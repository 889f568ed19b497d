#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/descriptor.h"

// What systemd tells a service through its environment, and what the service tells systemd. Without systemd,
// these do nothing. Any thread may call them.
namespace sluice::systemd {

// Sends one state, such as "READY=1", and a line for `systemctl status` unless it is empty.
void notify(std::string_view state, std::string_view status = {});

void notify_reloading();

// The longest that may pass between two "WATCHDOG=1".
std::optional<Clock::duration> watchdog_period();

// The sockets that socket units pass, by their FileDescriptorName=. Call once.
std::multimap<std::string, Descriptor> take_sockets();

}  // namespace sluice::systemd
