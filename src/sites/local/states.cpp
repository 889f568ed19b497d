#include "sites/local/states.h"

#include "base/text.h"
#include "pipeline/state.h"

namespace sluice {
namespace {

// A state's batch axis is its first that has the name of an axis of the request's. Without one, it is its
// first axis, unless that has a name that says otherwise.
std::optional<Flow::State::Rows> rows_of(const std::vector<Dim>& dims,
                                         const std::vector<TensorSpec>& inputs) {
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    for (std::size_t input = 0; dims[axis].is_named() && input < inputs.size(); ++input) {
      const std::vector<Dim> own = inputs[input].dims.value_or(std::vector<Dim>());
      const auto same = std::ranges::find(own, dims[axis].symbol, &Dim::symbol);
      if (same != own.end() && !inputs[input].optional)
        return {{axis, input, static_cast<std::size_t>(same - own.begin())}};
    }
    if (axis > 0 || !dims[0].dynamic()) continue;
    if (dims[0].is_named() && lower_case(dims[0].symbol).find("batch") == std::string::npos) continue;
    const auto first = std::ranges::find_if(
        inputs, [](const TensorSpec& spec) { return !spec.optional && spec.dims && !spec.dims->empty(); });
    if (first != inputs.end()) return {{0, static_cast<std::size_t>(first - inputs.begin()), 0}};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Flow::State> states_of(const Pipeline& pipeline) {
  const std::vector<TensorSpec> inputs = without_states(pipeline).inputs;
  std::vector<Flow::State> states;
  for (const Pipeline::State& state : pipeline.states) {
    binding_of(pipeline, state);
    const TensorSpec& spec = pipeline.signature.inputs[state.input];
    const std::vector<Dim> dims = spec.dims.value_or(std::vector<Dim>());
    const std::size_t stage = pipeline.outputs[state.output].stage;
    Flow::State& own =
        states.emplace_back(Flow::State{.input = state.input,
                                        .output = state.output,
                                        .stage = stage,
                                        .type = spec.type,
                                        .rows = rows_of(dims, inputs),
                                        .may_be_remote = pipeline.stages[stage].has_remote_replica()});
    for (const Dim& dim : dims) own.first_shape.push_back(std::max<std::int64_t>(dim.size, 0));
  }
  return states;
}

}  // namespace sluice
