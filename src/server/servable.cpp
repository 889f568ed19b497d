#include "server/servable.h"

#include <algorithm>
#include <cctype>

#include "base/log.h"
#include "base/text.h"

namespace sluice {

namespace {

constexpr std::size_t kLongestName = 128;

bool allowed(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
}

}  // namespace

std::string nearest_model_name(std::string name) {
  std::string nearest;
  for (const char letter : name.erase(0, name.find_first_not_of('.'))) {
    if (allowed(letter)) {
      nearest += letter;
    } else if (!nearest.empty() && nearest.back() != '_') {
      nearest += '_';
    }
  }
  if (nearest != name && nearest.ends_with('_')) nearest.pop_back();
  return nearest.empty() || nearest == "stats" ? "model" : nearest.substr(0, kLongestName);
}

void check_model_name(std::string_view name) {
  if (name.empty() || name.size() > kLongestName || name.starts_with('.') ||
      !std::ranges::all_of(name, allowed)) {
    fail("{} cannot name a model: use up to 128 letters, digits, '_', '-' and '.', with no dot first",
         quote(name));
  }
  if (name == "stats") fail("'stats' cannot name a model: the protocol reserves it");
}

void check_servable(const Signature& signature) {
  const auto opaque = [](const TensorSpec& spec) { return spec.type == DataType::kOpaque; };
  for (const TensorSpec& input : signature.inputs) {
    if (opaque(input) && !input.optional) {
      fail("input {} is not a plain tensor, so no client could send it", quote(input.name));
    }
  }
  if (std::ranges::all_of(signature.outputs, opaque)) {
    fail("no output is a plain tensor, so no client could read one");
  }
  for (const TensorSpec& output : signature.outputs) {
    if (opaque(output)) {
      log::warning("output {} is not a plain tensor, and is left out of replies", quote(output.name));
    }
  }
}

}  // namespace sluice
