#include "deployment/trusted_inputs.h"

#include <set>

#include "base/text.h"
#include "engines/registry.h"

namespace sluice {
namespace {

// The request's integer inputs from which this tensor is computed.
void add_integer_sources(const Pipeline& pipeline, Port port, std::set<Port>& seen,
                         std::set<std::string>& inputs) {
  if (!seen.insert(port).second) return;
  if (port.from_request()) {
    if (is_integer(pipeline.spec_of(port).type)) inputs.insert(pipeline.spec_of(port).name);
    return;
  }
  for (const Binding& binding : pipeline.stages[port.stage].bindings)
    add_integer_sources(pipeline, binding.source, seen, inputs);
}

}  // namespace

void require_ranges_for_trusted_inputs(const Pipeline& pipeline, const RequestLimits& limits) {
  for (const Stage& stage : pipeline.stages) {
    if (stage.is_remote()) continue;
    for (const auto& [input, source] : stage.bindings) {
      if (!is_integer(stage.model->signature().inputs[input].type)) continue;
      std::set<Port> seen;
      std::set<std::string> unbounded;
      add_integer_sources(pipeline, source, seen, unbounded);
      std::erase_if(unbounded, [&](const std::string& name) { return limits.ranges.contains(name); });
      if (unbounded.empty() || !engine_for(*stage.model).trusts_input(*stage.model, input)) continue;
      fail(
          "stage {0} uses the integers of input {1} as addresses without a check, so a request could read "
          "another's "
          "data; say which are valid with `ranges: {{{2}: [LEAST, MOST]}}` in the daemon file, or with "
          "--range {2}=LEAST:MOST",
          quote(stage.name), quote(*unbounded.begin()), printable(*unbounded.begin()));
    }
  }
}

}  // namespace sluice
