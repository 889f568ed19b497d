#pragma once

#include <string>
#include <string_view>

#include "server/infer_request.h"

namespace sluice {

// Unpacks gzip or zlib data. Throws kTooLarge once the result passes `limit`.
std::string inflate_body(std::string_view packed, std::size_t limit, const Reserve& reserve);

}  // namespace sluice
