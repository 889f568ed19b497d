#pragma once

#include <string>
#include <string_view>

#include "server/byte_budget.h"

namespace sluice {

// Unpacks gzip or zlib data. Throws kTooLarge as soon as the result passes `limit` bytes. The lease grows
// with it.
std::string inflate_body(std::string_view packed, std::size_t limit, ByteBudget::Lease& lease);

}  // namespace sluice
