#include "server/http/route.h"

#include <charconv>

#include "core/error.h"
#include "core/text.h"

namespace sluice {
namespace {

bool take_prefix(std::string_view& path, std::string_view prefix) {
  if (!path.starts_with(prefix)) return false;
  path.remove_prefix(prefix.size());
  return true;
}

// Removes the text up to the next slash, and returns it with its percent escapes decoded.
std::string take_segment(std::string_view& path) {
  std::string segment;
  while (!path.empty() && path.front() != '/') {
    unsigned char byte = 0;
    const bool escape = path.size() >= 3 && path.front() == '%' &&
                        std::from_chars(path.data() + 1, path.data() + 3, byte, 16).ptr == path.data() + 3;
    segment += escape ? static_cast<char>(byte) : path.front();
    path.remove_prefix(escape ? 3 : 1);
  }
  return segment;
}

}  // namespace

Route parse_route(std::string_view target) {
  using Kind = Route::Kind;
  std::string_view path = target.substr(0, target.find('?'));
  if (path.ends_with('/')) path.remove_suffix(1);
  if (take_prefix(path, "/v2/models/")) {
    Route route{.model = take_segment(path)};
    if (take_prefix(path, "/versions/")) route.version = take_segment(path);
    for (const auto& [suffix, kind] : {std::pair{"/infer", Kind::kInfer},
                                       {"", Kind::kModelMetadata},
                                       {"/ready", Kind::kModelReady},
                                       {"/config", Kind::kModelConfig}}) {
      route.kind = kind;
      if (path == suffix) return route;
    }
  } else if (path == "/v2") {
    return {Kind::kServerMetadata};
  } else if (path == "/v2/health/live") {
    return {Kind::kLive};
  } else if (path == "/v2/health/ready") {
    return {Kind::kReady};
  }
  fail(ErrorCode::kNotFound, "no route {}; inference is at /v2/models/NAME/infer", quote(target));
}

}  // namespace sluice
