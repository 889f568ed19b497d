#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sluice {

struct Route {
  enum class Kind : std::uint8_t {
    kLive,
    kReady,
    kServerMetadata,
    kModelMetadata,
    kModelReady,
    kModelConfig,
    kInfer
  };

  Kind kind = Kind::kLive;
  std::string model;
  std::string version;  // empty if the path names none
};

// Reads a request's target. Throws kNotFound.
Route parse_route(std::string_view target);

}  // namespace sluice
