#pragma once

#include <cstddef>
#include <memory>

namespace sluice {

constexpr std::size_t round_up(std::size_t bytes, std::size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

// Zeroed, page-aligned memory for something long-lived, on huge pages where the system has them. Never null.
std::shared_ptr<std::byte> allocate_pages(std::size_t bytes);

}  // namespace sluice
