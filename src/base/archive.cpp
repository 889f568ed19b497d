#include "base/archive.h"

#include <archive.h>

#include "base/error.h"
#include "base/text.h"

namespace sluice {

std::int64_t check(const Archive& handle, std::int64_t result) {
  if (result < 0) {
    const char* cause = archive_error_string(handle.get());
    fail("{}", cause != nullptr ? cause : "the archive is damaged");
  }
  return result;
}

void check_unpacked_size(std::uint64_t bytes) {
  constexpr std::uint64_t kMaxUnpackedBytes = std::uint64_t{16} << 30U;
  if (bytes > kMaxUnpackedBytes)
    fail("it unpacks to more than the limit of {}", format_bytes(kMaxUnpackedBytes));
}

Utf8Locale::Utf8Locale() : utf8_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), previous_(uselocale(utf8_)) {}

Utf8Locale::~Utf8Locale() {
  uselocale(previous_);
  if (utf8_ != nullptr) freelocale(utf8_);
}

}  // namespace sluice
