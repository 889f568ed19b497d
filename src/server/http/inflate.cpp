#include "server/http/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace sluice {

std::string inflate_body(std::string_view packed, std::size_t limit, const Reserve& reserve) {
  constexpr int kEitherHeader = 32;
  constexpr std::size_t kHighestRatio = 1032;  // of deflate
  constexpr std::size_t kStep = std::size_t{1} << 16U;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK)
    fail(ErrorCode::kInternal, "cannot start zlib");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);

  std::string unpacked;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    // Pages that are not touched cost nothing, and a string that doubles would be copied.
    const std::size_t before = stream.total_out;
    if (before > 16 * kStep) unpacked.reserve(std::min(limit, kHighestRatio * packed.size()) + kStep);
    unpacked.resize(before + kStep);
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data() + stream.total_in);
    stream.avail_in = static_cast<uInt>(std::min(packed.size() - stream.total_in, kStep));
    stream.next_out = reinterpret_cast<Bytef*>(&unpacked[stream.total_out]);
    stream.avail_out = kStep;
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) fail("the body is not whole gzip or deflate data");
    if (stream.total_out > limit)
      fail(ErrorCode::kTooLarge, "the body unpacks to more than the limit of {}", format_bytes(limit));
    reserve(stream.total_out - before);
  }
  unpacked.resize(stream.total_out);
  return unpacked;
}

}  // namespace sluice
