#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string_view>
#include <vector>

#include "server/client.h"

namespace sluice {

struct Caller {
  const Client* client = nullptr;
  bool is_forwarded = false;       // a proxy or a web page speaks for it, so it is remote even on loopback
  std::string_view authorization;  // the header's value
};

// Whether only a proxy or a web page sends this header.
bool is_forwarding_header(std::string_view name);

// What only the daemon's own user and root may do, unless the config says otherwise.
enum class Privilege : std::uint8_t { kLoad, kUnload, kReload, kSharedMemory };

Privilege parse_privilege(std::string_view name);

// Reads a token from each line but blanks and # comments. Throws if there is none, or one is malformed.
std::vector<std::string> read_tokens(const std::filesystem::path& file);

// Reads a user's name or number.
uid_t parse_user(const std::string& text);

// Who may do what. Immutable.
class Access {
 public:
  struct Allowed {
    std::set<Privilege> remote;     // for every caller
    std::set<uid_t> users;          // of this host, who have every privilege
    std::set<std::string> hosts;    // other names of a daemon on loopback, in lower case
    std::set<std::string> origins;  // of web pages, in lower case
  };

  Access() : Access({}, {}) {}  // no token is needed
  Access(const std::vector<std::string>& tokens, Allowed allowed);

  // Throws kUnauthenticated.
  void authenticate(const Caller& caller) const;
  // Throws kForbidden.
  void require(Privilege privilege, const Caller& caller) const;
  // Throws kForbidden unless the caller may have the daemon read and write shared memory of this owner's.
  void require_shared_memory(uid_t owner, const Caller& caller) const;

  // The same for all callers that have one token, and for no others.
  std::string owner_of(const Caller& caller) const;

  bool needs_token() const { return !token_digests_.empty(); }
  bool knows_host(std::string_view name) const;
  bool allows_origin(std::string_view origin) const;

 private:
  std::vector<std::array<unsigned char, 32>> token_digests_;
  Allowed allowed_;
};

}  // namespace sluice
