#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string_view>
#include <vector>

namespace sluice {

struct Caller {
  enum class Origin : std::uint8_t {
    kRemote,    // another host, or whoever a local proxy or web page speaks for
    kLocal,     // a program on this host
    kOperator,  // through the control socket, whose file mode has admitted it
  };

  Origin origin = Origin::kRemote;
  std::string_view authorization;  // the header's value
};

// A request with one of these comes through a proxy or from a web page, so it is remote even on loopback.
inline constexpr std::array kForwardingHeaders{"forwarded", "x-forwarded-for", "x-real-ip", "origin"};

// What only local callers may do, unless the config says otherwise.
enum class Privilege : std::uint8_t { kLoad, kUnload, kReload, kSharedMemory };

Privilege parse_privilege(std::string_view name);

// Reads a token from each line but blanks and # comments. Throws if there is none, or one is malformed.
std::vector<std::string> read_tokens(const std::filesystem::path& file);

// Who may do what. Immutable.
class Access {
 public:
  Access() = default;  // no token is needed
  Access(const std::vector<std::string>& tokens, std::set<Privilege> remote_privileges);

  // Throws kUnauthenticated.
  void authenticate(const Caller& caller) const;

  // Throws kForbidden.
  void require(Privilege privilege, Caller::Origin origin) const;

  bool needs_token() const { return !token_digests_.empty(); }

 private:
  std::vector<std::array<unsigned char, 32>> token_digests_;
  std::set<Privilege> remote_privileges_;
};

}  // namespace sluice
