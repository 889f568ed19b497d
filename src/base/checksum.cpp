#include "base/checksum.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/files.h"

namespace sluice {
namespace {

// `feed` passes each piece of the bytes to its argument.
template <typename Feed>
std::string sha256_of(const Feed& feed) {
  const auto check = [](int status) {
    if (status != 1) fail(ErrorCode::kInternal, "OpenSSL cannot compute a checksum");
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr));
  feed([&](std::string_view piece) { check(EVP_DigestUpdate(context.get(), piece.data(), piece.size())); });
  std::array<unsigned char, 32> digest{};
  check(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr));
  return fmt::format("sha256:{:02x}", fmt::join(digest, ""));
}

}  // namespace

std::string checksum_of(const std::filesystem::path& file) {
  require_file(file);
  return sha256_of(
      [&](const auto& consume) { read_in_pieces(file, 0, std::filesystem::file_size(file), consume); });
}

std::string checksum_of_text(std::string_view text) {
  return sha256_of([&](const auto& consume) { consume(text); });
}

std::string random_id() {
  std::array<unsigned char, 16> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) fail(ErrorCode::kInternal, "OpenSSL has no random bytes");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

}  // namespace sluice
