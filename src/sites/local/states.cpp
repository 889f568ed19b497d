#include "sites/local/states.h"

#include "base/text.h"
#include "pipeline/state.h"

namespace sluice {
namespace {

bool is_named_like(const Dim& dim, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [name = lower_case(dim.symbol)](std::string_view word) {
    return word.size() == 1 ? name == word : name.find(word) != std::string::npos;
  });
}

bool names_the_batch(const Dim& dim) {
  return is_named_like(dim, {"batch", "n", "b"});
}

// The first axis of a required input that fits, as the source of a state's axis.
template <typename Fits>
std::optional<Flow::State::Rows> find_axis(const std::vector<TensorSpec>& inputs, std::size_t axis,
                                           const Fits& fits) {
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const std::vector<Dim> dims = inputs[input].dims.value_or(std::vector<Dim>());
    if (const auto found = std::ranges::find_if(dims, fits); found != dims.end() && !inputs[input].optional)
      return {{axis, input, static_cast<std::size_t>(found - dims.begin())}};
  }
  return std::nullopt;
}

// Exporters and separate stages name one axis in different ways, so a shared name is only the best sign.
std::optional<Flow::State::Rows> rows_of(const std::vector<Dim>& dims,
                                         const std::vector<TensorSpec>& inputs) {
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const Dim& dim = dims[axis];
    if (!dim.dynamic()) continue;
    if (const auto same = find_axis(
            inputs, axis, [&](const Dim& other) { return dim.is_named() && other.symbol == dim.symbol; }))
      return same;
    if (!names_the_batch(dim) && (axis > 0 || is_named_like(dim, {"past", "len", "seq", "time", "t"})))
      continue;
    const auto named = find_axis(inputs, axis, names_the_batch);
    return named ? named : find_axis(inputs, axis, [](const Dim& /*any*/) { return true; });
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
