#pragma once

#include <string>
#include <string_view>

#include "server/byte_budget.h"

namespace sluice {

// Unpacks gzip or zlib data, and grows the lease with the result. Throws kTooLarge once that passes `limit`.
std::string inflate_body(std::string_view packed, std::size_t limit, ByteBudget::Lease& lease);

}  // namespace sluice
