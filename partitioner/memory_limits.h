#pragma once

#include <map>
#include <optional>

#include "platform/device.h"

namespace sluice {

// The room that a user gives devices, for weights, state and working memory.
struct MemoryLimits {
  std::map<std::string, std::uint64_t> sizes;  // by a device's name, a kind of device, or "" for any other
  std::size_t sequences = 1;                   // whose state must fit
  std::optional<std::size_t> context;          // the length that a growing state reaches

  bool empty() const { return sizes.empty(); }

  // `device` is empty, a kind or a device.
  void set(std::string_view device, std::uint64_t bytes);
  // Reads SIZE or DEVICE=SIZE.
  void set(std::string_view setting);

  std::optional<std::uint64_t> of(const Device& device) const;
  std::optional<std::uint64_t> largest() const;

  // The devices that have a size of their own.
  std::vector<Device> named() const;
};

}  // namespace sluice
