#include "server/served_model.h"

#include <algorithm>
#include <cctype>

#include "core/log.h"
#include "core/text.h"
#include "devices/transport/modules.h"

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

std::size_t ServedModel::max_batch() const {
  return entrance->options().max_batch > 1 ? entrance->options().max_batch : 0;
}

std::optional<std::string> ServedModel::trouble() const {
  const std::optional<std::string> broken = breakdown();
  return broken ? broken : entrance->scheduler().outage();
}

std::optional<std::string> ServedModel::breakdown() const {
  const std::optional<std::string> fault = gpu::fatal_fault();
  for (const StageCounters& stage : entrance->scheduler().counters()) {
    if (fault && std::ranges::any_of(stage.devices, &Device::is_gpu)) return "the GPU is lost: " + *fault;
    if (stage.longest_open_run < stuck_after) continue;
    return fmt::format("stage {} is stuck: one run has taken {:.1f} s", quote(stage.name),
                       seconds_of(stage.longest_open_run));
  }
  return std::nullopt;
}

}  // namespace sluice
