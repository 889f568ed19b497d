#include "server/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <boost/beast/core/string.hpp>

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

std::optional<uid_t> user_of(const Caller& caller) {
  return caller.is_forwarded ? std::nullopt : caller.client->user();
}

bool is_operator(const Caller& caller) {
  return caller.client->door() == Client::Door::kControl || user_of(caller) == 0 ||
         user_of(caller) == geteuid();
}

}  // namespace

bool is_forwarding_header(std::string_view name) {
  constexpr std::array<std::string_view, 7> kNames{
      "forwarded", "origin", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"};
  return std::ranges::any_of(kNames,
                             [&](std::string_view known) { return boost::beast::iequals(name, known); });
}

uid_t parse_user(const std::string& text) {
  if (const auto number = parse_number<uid_t>(text)) return *number;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  getpwnam_r(text.c_str(), &entry, strings.data(), strings.size(), &found);
  if (found == nullptr) fail("this host has no user {}", quote(text));
  return entry.pw_uid;
}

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

Access::Access(const std::vector<std::string>& tokens, Allowed allowed) : allowed_(std::move(allowed)) {
  for (const std::string& token : tokens) token_digests_.push_back(digest_of(token));
  std::array<char, 256> own_name{};
  gethostname(own_name.data(), own_name.size() - 1);
  allowed_.hosts.insert({"localhost", lower_case(own_name.data())});
}

bool Access::knows_host(std::string_view name) const {
  if (name.ends_with('.')) name.remove_suffix(1);
  return allowed_.hosts.contains(lower_case(name)) || lower_case(name).ends_with(".localhost");
}

bool Access::allows_origin(std::string_view origin) const {
  return allowed_.origins.contains(lower_case(origin));
}

void Access::authenticate(const Caller& caller) const {
  if (!needs_token() || caller.client->door() == Client::Door::kControl) return;
  constexpr std::string_view kScheme = "bearer ";
  if (lower_case(caller.authorization.substr(0, kScheme.size())) != kScheme)
    fail(ErrorCode::kUnauthenticated, "this server needs the header `Authorization: Bearer TOKEN`");
  const auto given = digest_of(trim(caller.authorization.substr(kScheme.size())));
  bool known = false;
  for (const auto& digest : token_digests_)
    known |= CRYPTO_memcmp(digest.data(), given.data(), given.size()) == 0;
  if (!known) fail(ErrorCode::kUnauthenticated, "the bearer token is not one of this server's");
}

std::string Access::owner_of(const Caller& caller) const {
  if (!needs_token() || caller.client->door() == Client::Door::kControl) return {};
  const auto digest = digest_of(trim(caller.authorization.substr(caller.authorization.find(' ') + 1)));
  return {digest.begin(), digest.end()};
}

void Access::require(Privilege privilege, const Caller& caller) const {
  if (allowed_.remote.contains(privilege) || is_operator(caller)) return;
  const std::string_view name = kPrivilegeNames.at(static_cast<std::size_t>(privilege));
  const std::optional<uid_t> user = user_of(caller);
  if (!user) {
    fail(ErrorCode::kForbidden,
         "{0} is off for remote callers; the daemon's `allow_remote: [{0}]` turns it on", name);
  }
  if (allowed_.users.contains(*user)) return;
  fail(ErrorCode::kForbidden,
       "{} is for the daemon's own user and root; its `allow_users: [{}]` admits you too", name, *user);
}

void Access::require_shared_memory(uid_t owner, const Caller& caller) const {
  require(Privilege::kSharedMemory, caller);
  if (!allowed_.remote.contains(Privilege::kSharedMemory) && !is_operator(caller) && user_of(caller) != owner)
    fail(ErrorCode::kForbidden, "that shared memory belongs to another user");
}

}  // namespace sluice
