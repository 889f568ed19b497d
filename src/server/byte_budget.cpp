#include "server/byte_budget.h"

#include "base/error.h"
#include "base/text.h"

namespace sluice {

void ByteBudget::Lease::resize(std::size_t bytes) {
  if (bytes <= bytes_) {
    force(bytes);
    return;
  }
  if (bytes > budget_.limit_) {
    fail(ErrorCode::kTooLarge, "the request needs {}, and the daemon's max_bytes_in_flight is {}",
         format_bytes(bytes), format_bytes(budget_.limit_));
  }
  std::size_t used = budget_.used();
  do {
    if (used + (bytes - bytes_) > budget_.limit_) {
      fail(ErrorCode::kOverloaded, "the requests in flight fill the limit of {}; retry later",
           format_bytes(budget_.limit_));
    }
  } while (!budget_.used_.compare_exchange_weak(used, used + (bytes - bytes_), std::memory_order_relaxed));
  bytes_ = bytes;
}

void ByteBudget::Lease::force(std::size_t bytes) {
  budget_.used_.fetch_add(bytes - bytes_, std::memory_order_relaxed);  // wraps around to subtract
  bytes_ = bytes;
}

}  // namespace sluice
