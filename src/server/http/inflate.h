#pragma once

#include <string>
#include <string_view>

namespace sluice {

// Unpacks gzip or zlib data. Throws kTooLarge as soon as the result passes `limit` bytes.
std::string inflate_body(std::string_view packed, std::size_t limit);

}  // namespace sluice
