#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace sluice {

constexpr std::size_t round_up(std::size_t bytes, std::size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

// Zeroed, page-aligned memory for something long-lived, on huge pages where the system has them. Never null.
// A guard page follows it, so a kernel that writes on past its end crashes before it damages other memory.
std::shared_ptr<std::byte> allocate_pages(std::size_t bytes);

// Zeroed memory of which only the pages that are written count.
std::shared_ptr<std::byte> reserve_pages(std::size_t bytes);

// Gives back the whole pages within such memory, which then read as zeros.
void release_pages(std::span<std::byte> bytes);

// As `allocate_pages`, in a temporary file, so that the system can take back the pages that are not in use.
std::shared_ptr<std::byte> allocate_pages_in_a_file(std::size_t bytes);

}  // namespace sluice
