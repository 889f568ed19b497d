#include "server/http/route.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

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

struct Pattern {
  std::string_view prefix;  // if it ends in a slash, a name follows
  std::string_view suffix;
  Operation::Kind kind;
  bool posts = false;
};

using enum Operation::Kind;
constexpr std::array<Pattern, 33> kPatterns{{
    {"/v2/models/", "/infer", kInfer, true},
    {"/v2/models/stats", "", kStatistics},
    {"/v2/models/", "", kModelMetadata},
    {"/v2/models/", "/ready", kModelReady},
    {"/v2/models/", "/config", kModelConfig},
    {"/v2/models/", "/stats", kStatistics},
    {"/v2", "", kServerMetadata},
    {"/v2/health/live", "", kLive},
    {"/v2/health/ready", "", kReady},
    {"/v2/repository/index", "", kIndex, true},
    {"/v2/repository/models/", "/load", kLoad, true},
    {"/v2/repository/models/", "/unload", kUnload, true},
    {"/v2/systemsharedmemory/status", "", kRegionStatus},
    {"/v2/systemsharedmemory/unregister", "", kUnregisterRegion, true},
    {"/v2/systemsharedmemory/region/", "/status", kRegionStatus},
    {"/v2/systemsharedmemory/region/", "/register", kRegisterRegion, true},
    {"/v2/systemsharedmemory/region/", "/unregister", kUnregisterRegion, true},
    {"/v2/cudasharedmemory/status", "", kCudaRegionStatus},
    {"/v2/cudasharedmemory/unregister", "", kUnregisterCudaRegion, true},
    {"/v2/cudasharedmemory/region/", "/status", kCudaRegionStatus},
    {"/v2/cudasharedmemory/region/", "/register", kRegisterCudaRegion, true},
    {"/v2/cudasharedmemory/region/", "/unregister", kUnregisterCudaRegion, true},
    {"/v1/completions", "", kCompletion, true},
    {"/v1/chat/completions", "", kChat, true},
    {"/v1/models", "", kLanguageModels},
    {"/v1/models/", "", kLanguageModels},
    {"/metrics", "", kMetrics},
    {"/sluice/status", "", kStatus},
    {"/sluice/view", "", kPage},
    {"/sluice/report", "", kReport},
    {"/sluice/trace", "", kTrace},
    {"/sluice/trace/", "", kTrace},
    {"/sluice/reload", "", kReload, true},
}};

}  // namespace

Route parse_route(std::string_view target) {
  std::string_view path = target.substr(0, target.find('?'));
  if (path.ends_with('/')) path.remove_suffix(1);
  for (const Pattern& pattern : kPatterns) {
    std::string_view rest = path;
    if (!take_prefix(rest, pattern.prefix)) continue;
    Operation operation{pattern.kind};
    if (pattern.prefix.ends_with('/')) {
      operation.name = take_segment(rest);
      if (operation.name.empty()) continue;
    }
    if (pattern.prefix == "/v2/models/" && take_prefix(rest, "/versions/"))
      operation.version = take_segment(rest);
    if (rest == pattern.suffix) return {std::move(operation), pattern.posts};
  }
  fail(ErrorCode::kNotFound, "no route {}; inference is at /v2/models/NAME/infer", quote(target));
}

}  // namespace sluice
