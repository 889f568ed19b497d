#include "server/servable.h"

#include <algorithm>
#include <cctype>

#include "base/log.h"
#include "base/text.h"

namespace sluice {

void check_model_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || name.size() > 128 || name.starts_with('.') || !std::ranges::all_of(name, allowed)) {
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
