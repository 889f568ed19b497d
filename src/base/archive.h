#pragma once

#include <clocale>
#include <cstdint>
#include <memory>

struct archive;

// What users of libarchive share.
namespace sluice {

using Archive = std::unique_ptr<archive, int (*)(archive*)>;

// Returns the result of a call on `handle`, or throws its error.
std::int64_t check(const Archive& handle, std::int64_t result);

// Throws if an archive has unpacked to more than 16 GiB.
void check_unpacked_size(std::uint64_t bytes);

// libarchive converts names through the thread's locale, and ours are UTF-8.
class Utf8Locale {
 public:
  Utf8Locale();
  ~Utf8Locale();
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  locale_t utf8_;
  locale_t previous_;
};

}  // namespace sluice
