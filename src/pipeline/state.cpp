#include "pipeline/state.h"

#include "base/text.h"

namespace sluice {

void require_fit_for_state(const TensorSpec& input, const TensorSpec& output) {
  if (!is_numeric(input.type) || !input.dims)
    fail("input {} is {}, but a state needs numbers and a known rank", quote(input.name), describe(input));
  if (!compatible(input, output)) {
    fail("input {} takes {}, but its state {} is {}", quote(input.name), describe(input), quote(output.name),
         describe(output));
  }
}

void add_states(Pipeline& pipeline, const StateNames& names, const std::set<std::string>& also_read) {
  std::vector<TensorSpec>& outputs = pipeline.signature.outputs;
  for (const auto& [input_name, output_name] : names) {
    const std::size_t input = find_input(pipeline.signature, input_name);
    std::size_t output =
        index_of(outputs, output_name).value_or(parse_number<std::size_t>(output_name).value_or(SIZE_MAX));
    if (output >= outputs.size())
      fail("the model has no output {}; {}", quote(output_name), suggest(output_name, names_of(outputs)));
    require_fit_for_state(pipeline.signature.inputs[input], outputs[output]);
    pipeline.signature.inputs[input].optional = false;
    if (also_read.contains(outputs[output].name) || is_state_output(pipeline, output)) {
      outputs.push_back(outputs[output]);
      pipeline.outputs.push_back(pipeline.outputs[output]);
      output = outputs.size() - 1;
    }
    pipeline.states.push_back({input, output});
  }
}

StateNames state_names_of(const Pipeline& pipeline) {
  StateNames names;
  for (const auto& [input, output] : pipeline.states)
    names[pipeline.signature.inputs[input].name] = pipeline.signature.outputs[output].name;
  return names;
}

StateNames state_names_of(const Pipeline& pipeline, std::size_t stage) {
  StateNames names;
  for (const Pipeline::State& state : pipeline.states) {
    const std::size_t binding = binding_of(pipeline, state);
    const Port written = pipeline.outputs[state.output];
    if (written.stage != stage) continue;
    const Stage& holder = pipeline.stages[stage];
    names[holder.model->signature().inputs[holder.bindings[binding].input].name] =
        pipeline.spec_of(written).name;
  }
  return names;
}

std::size_t binding_of(const Pipeline& pipeline, const Pipeline::State& state) {
  std::vector<Port> readers;  // each a stage and one of its bindings
  for (std::size_t stage = 0; stage < pipeline.stages.size(); ++stage) {
    const std::vector<Binding>& bindings = pipeline.stages[stage].bindings;
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      if (bindings[i].source == Port{.index = state.input}) readers.push_back({stage, i});
    }
  }
  if (readers.size() != 1 || readers.front().stage != pipeline.outputs[state.output].stage) {
    fail("the state {} must be read and written by one stage alone; cut the model elsewhere, or not at all",
         quote(pipeline.signature.inputs[state.input].name));
  }
  return readers.front().index;
}

bool is_state(const Pipeline& pipeline, Port source) {
  return source.from_request() &&
         std::ranges::count(pipeline.states, source.index, &Pipeline::State::input) > 0;
}

bool is_state_output(const Pipeline& pipeline, std::size_t output) {
  return std::ranges::count(pipeline.states, output, &Pipeline::State::output) > 0;
}

Signature without_states(const Pipeline& pipeline) {
  Signature signature;
  for (std::size_t i = 0; i < pipeline.signature.inputs.size(); ++i) {
    if (!is_state(pipeline, {.index = i})) signature.inputs.push_back(pipeline.signature.inputs[i]);
  }
  for (std::size_t i = 0; i < pipeline.signature.outputs.size(); ++i) {
    if (!is_state_output(pipeline, i)) signature.outputs.push_back(pipeline.signature.outputs[i]);
  }
  return signature;
}

}  // namespace sluice
