#include "server/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace sluice {
namespace {

constexpr std::array<std::string_view, 4> kPrivilegeNames{"load", "unload", "reload", "shared_memory"};

// Digests have one length, so comparing them tells nothing of a token's.
std::array<unsigned char, 32> digest_of(std::string_view token) {
  std::array<unsigned char, 32> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

}  // namespace

Privilege parse_privilege(std::string_view name) {
  const auto* const found = std::ranges::find(kPrivilegeNames, lower_case(name));
  if (found != kPrivilegeNames.end()) return static_cast<Privilege>(found - kPrivilegeNames.begin());
  fail("{} is nothing to allow; {}", quote(name),
       suggest(name, {kPrivilegeNames.begin(), kPrivilegeNames.end()}));
}

std::vector<std::string> read_tokens(const std::filesystem::path& file) {
  const MappedFile mapped(file);
  std::string_view text = mapped.text();
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<std::string> tokens;
  int number = 0;
  for (std::string_view line : split(text, '\n')) {
    ++number;
    line = trim(line);
    if (line.empty() || line.starts_with('#')) continue;
    if (!std::ranges::all_of(line, [](char letter) { return letter > ' ' && letter <= '~'; }))
      fail("{}:{}: a token must be printable ASCII without spaces", file.string(), number);
    tokens.emplace_back(line);
  }
  if (tokens.empty()) fail("{} has no token; write one on each line", file.string());
  return tokens;
}

Access::Access(const std::vector<std::string>& tokens, std::set<Privilege> remote_privileges)
    : remote_privileges_(std::move(remote_privileges)) {
  for (const std::string& token : tokens) token_digests_.push_back(digest_of(token));
}

void Access::authenticate(const Caller& caller) const {
  if (!needs_token() || caller.origin == Caller::Origin::kOperator) return;
  constexpr std::string_view kScheme = "bearer ";
  if (lower_case(caller.authorization.substr(0, kScheme.size())) != kScheme)
    fail(ErrorCode::kUnauthenticated, "this server needs the header `Authorization: Bearer TOKEN`");
  const auto given = digest_of(trim(caller.authorization.substr(kScheme.size())));
  bool known = false;
  for (const auto& digest : token_digests_)
    known |= CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0;
  if (!known) fail(ErrorCode::kUnauthenticated, "the bearer token is not one of this server's");
}

void Access::require(Privilege privilege, Caller::Origin origin) const {
  if (origin != Caller::Origin::kRemote || remote_privileges_.contains(privilege)) return;
  fail(ErrorCode::kForbidden, "{0} is off for remote callers; the daemon's `allow_remote: [{0}]` turns it on",
       kPrivilegeNames.at(static_cast<std::size_t>(privilege)));
}

}  // namespace sluice
