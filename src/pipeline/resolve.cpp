#include "pipeline/resolve.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "pipeline/state.h"

namespace sluice {
namespace {

struct SourceName {
  std::size_t stage;  // in the draft, or Port::kRequest
  std::string_view tensor;
};

void check_stage_names(const PipelineDraft& draft) {
  std::set<std::string_view> seen;
  for (const PipelineDraft::Stage& stage : draft.stages) {
    const std::string& name = stage.name;
    check_stage_name(name, stage.where);
    if (!seen.insert(name).second) fail_at(stage.where, "another stage has this name; rename one");
  }
}

void check_param_groups(const PipelineDraft& draft) {
  std::set<std::string_view> seen;
  for (const PipelineDraft::Stage& stage : draft.stages) {
    for (const std::string& group : stage.param_groups) {
      if (group.empty() || !seen.insert(group).second) {
        fail_at(stage.where, "the param group {} is unnamed or listed twice; rename it", quote(group));
      }
    }
  }
}

SourceName split_source(const PipelineDraft& draft, const PipelineDraft::Binding& binding) {
  const std::string_view source = binding.source;
  const std::size_t dot = source.find('.');
  if (dot == std::string_view::npos || dot + 1 == source.size()) {
    fail_at(binding.where, "{} is bound to {}; write STAGE.OUTPUT or input.NAME", quote(binding.name),
            quote(source));
  }
  const std::string_view stage = source.substr(0, dot);
  if (lower_case(stage) == "input") return {Port::kRequest, source.substr(dot + 1)};
  if (const auto index = index_of(draft.stages, stage)) return {*index, source.substr(dot + 1)};
  std::vector<std::string> known = names_of(draft.stages);
  known.emplace_back("input");
  fail_at(binding.where, "{} is bound to the unknown stage {}; {}", quote(binding.name), quote(stage),
          suggest(stage, known));
}

// The draft's stages, each after those that it reads, and otherwise as written.
std::vector<std::size_t> sort_stages(const PipelineDraft& draft) {
  struct Frame {
    std::size_t stage;
    std::size_t next_binding = 0;
  };
  std::vector<std::size_t> order;
  std::vector<bool> done(draft.stages.size());
  for (std::size_t root = 0; root < draft.stages.size(); ++root) {
    if (done[root]) continue;
    for (std::vector<Frame> path{{root}}; !path.empty();) {
      const std::size_t current = path.back().stage;
      const auto& bindings = draft.stages[current].bindings;
      if (path.back().next_binding == bindings.size()) {
        done[current] = true;
        order.push_back(current);
        path.pop_back();
        continue;
      }
      const PipelineDraft::Binding& binding = bindings[path.back().next_binding++];
      const std::size_t producer = split_source(draft, binding).stage;
      if (producer == Port::kRequest || done[producer]) continue;
      if (producer == current) {
        fail_at(binding.where,
                "input {} is bound to the stage itself; bind it to another stage or to input.NAME",
                quote(binding.name));
      }
      if (auto frame = std::ranges::find(path, producer, &Frame::stage); frame != path.end()) {
        std::string cycle;
        for (; frame != path.end(); ++frame) cycle += draft.stages[frame->stage].name + " <- ";
        fail_at(binding.where, "input {} closes the cycle {}{}; remove one of its bindings",
                quote(binding.name), cycle, draft.stages[producer].name);
      }
      path.push_back({producer});
    }
  }
  return order;
}

// Leaves in `known` only what also satisfies the compatible `wanted`.
void narrow(TensorSpec& known, const TensorSpec& wanted) {
  known.optional = known.optional && wanted.optional;
  if (!wanted.dims) return;
  if (!known.dims) known.dims.emplace(wanted.dims->size());
  for (std::size_t axis = 0; axis < wanted.dims->size(); ++axis) {
    if (!(*wanted.dims)[axis].dynamic()) (*known.dims)[axis] = (*wanted.dims)[axis];
  }
}

class Resolver {
 public:
  explicit Resolver(const PipelineDraft& draft) : draft_(draft), position_(draft.stages.size()) {}

  Pipeline resolve() && {
    for (const std::size_t index : sort_stages(draft_)) {
      position_[index] = pipeline_.stages.size();
      add_stage(draft_.stages[index]);
    }
    for (const PipelineDraft::Binding& output : draft_.outputs) add_output(output);
    if (draft_.inputs) order_inputs(*draft_.inputs);
    for (std::size_t index = 0; index < draft_.stages.size(); ++index) {
      for (const PipelineDraft::Binding& state : draft_.stages[index].state) add_state(index, state);
    }
    return std::move(pipeline_);
  }

 private:
  void add_stage(const PipelineDraft::Stage& drafted) {
    const std::vector<TensorSpec>& inputs = drafted.model->signature().inputs;
    Stage stage{.name = drafted.name,
                .model = drafted.model,
                .devices = drafted.devices,
                .where = drafted.where,
                .param_groups = drafted.param_groups,
                .compute = drafted.compute};
    std::vector<const PipelineDraft::Binding*> bound(inputs.size());
    for (const PipelineDraft::Binding& binding : drafted.bindings) {
      const auto input = index_of(inputs, binding.name);
      if (!input) {
        fail_at(binding.where, "its model has no input {}; {}", quote(binding.name),
                suggest(binding.name, names_of(inputs)));
      }
      if (bound[*input] != nullptr) {
        fail_at(binding.where, "input {} is bound twice, to {} and to {}; keep one", quote(binding.name),
                quote(bound[*input]->source), quote(binding.source));
      }
      bound[*input] = &binding;
      stage.bindings.push_back({*input, bind(binding, inputs[*input])});
    }
    for (const PipelineDraft::Binding& state : drafted.state) {
      const std::size_t input = with_context(
          state.where.text(), [&] { return find_input(drafted.model->signature(), state.name); });
      if (std::exchange(bound[input], &state) != nullptr)
        fail_at(state.where, "input {} is a state, so it takes no other binding; remove that",
                quote(state.name));
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (bound[i] == nullptr && !inputs[i].optional) {
        fail_at(drafted.where, "input {} is not bound; under `inputs`, bind it to STAGE.OUTPUT or input.NAME",
                quote(inputs[i].name));
      }
    }
    pipeline_.stages.push_back(std::move(stage));
  }

  void add_state(std::size_t drafted, const PipelineDraft::Binding& state) {
    Stage& stage = pipeline_.stages[position_[drafted]];
    const std::size_t input = find_input(stage.model->signature(), state.name);
    const Port written = stage_output(state, {drafted, state.source});
    TensorSpec spec = stage.model->signature().inputs[input];
    with_context(state.where.text(), [&] { require_fit_for_state(spec, pipeline_.spec_of(written)); });
    Signature& signature = pipeline_.signature;
    while (index_of(signature.inputs, spec.name)) spec.name.insert(0, stage.name + ".");
    spec.optional = false;
    spec.symbol_scope = written.stage;
    stage.bindings.push_back({input, {.index = signature.inputs.size()}});
    pipeline_.states.push_back({signature.inputs.size(), signature.outputs.size()});
    signature.inputs.push_back(std::move(spec));
    signature.outputs.push_back(pipeline_.spec_of(written));
    pipeline_.outputs.push_back(written);
  }

  Port bind(const PipelineDraft::Binding& binding, const TensorSpec& wanted) {
    const SourceName source = split_source(draft_, binding);
    const Port port = source.stage == Port::kRequest ? request_input(binding, source.tensor, wanted)
                                                     : stage_output(binding, source);
    if (!compatible(pipeline_.spec_of(port), wanted)) {
      fail_at(binding.where, "input {} takes {}, but {} is {}{}", quote(binding.name), describe(wanted),
              quote(binding.source), describe(pipeline_.spec_of(port)),
              port.from_request() ? " where it is used first" : "");
    }
    if (port.from_request()) narrow(pipeline_.signature.inputs[port.index], wanted);
    return port;
  }

  // The first stage that reads an input gives it its type.
  Port request_input(const PipelineDraft::Binding& binding, std::string_view name, const TensorSpec& wanted) {
    if (draft_.inputs && std::ranges::find(*draft_.inputs, name) == draft_.inputs->end()) {
      fail_at(binding.where, "{} is not in the pipeline's `inputs`; {}", quote(name),
              suggest(name, *draft_.inputs));
    }
    std::vector<TensorSpec>& inputs = pipeline_.signature.inputs;
    if (const auto index = index_of(inputs, name)) return {.index = *index};
    TensorSpec& input = inputs.emplace_back(wanted);
    input.name = name;
    input.symbol_scope = pipeline_.stages.size();
    return {.index = inputs.size() - 1};
  }

  // A name comes before an index, because exporters do name tensors with numbers.
  Port stage_output(const PipelineDraft::Binding& binding, const SourceName& source) const {
    const PipelineDraft::Stage& producer = draft_.stages[source.stage];
    const std::vector<TensorSpec>& outputs = producer.model->signature().outputs;
    auto index = index_of(outputs, source.tensor);
    if (!index) index = parse_number<std::size_t>(source.tensor);
    if (!index) {
      fail_at(binding.where, "stage {} has no output {}; {}", quote(producer.name), quote(source.tensor),
              suggest(source.tensor, names_of(outputs)));
    }
    if (*index >= outputs.size()) {
      fail_at(binding.where, "stage {} has no output {}: it has {}, numbered from 0", quote(producer.name),
              *index, count_of(outputs.size(), "output"));
    }
    return {position_[source.stage], *index};
  }

  std::size_t input_read_by_a_stage(std::string_view name, const Location& where) const {
    const std::vector<TensorSpec>& inputs = pipeline_.signature.inputs;
    if (const auto index = index_of(inputs, name)) return *index;
    fail_at(where, "no stage reads the input {}, so it has no type; {}", quote(name),
            suggest(name, names_of(inputs)));
  }

  void add_output(const PipelineDraft::Binding& binding) {
    if (index_of(pipeline_.signature.outputs, binding.name)) {
      fail_at(binding.where, "output {} is bound twice; keep one", quote(binding.name));
    }
    const SourceName source = split_source(draft_, binding);
    const Port port = source.stage == Port::kRequest
                          ? Port{.index = input_read_by_a_stage(source.tensor, binding.where)}
                          : stage_output(binding, source);
    TensorSpec spec = pipeline_.spec_of(port);
    spec.name = binding.name;
    pipeline_.signature.outputs.push_back(std::move(spec));
    pipeline_.outputs.push_back(port);
  }

  void order_inputs(const std::vector<std::string>& names) {
    std::vector<TensorSpec> ordered;
    std::vector<std::size_t> moved_to(pipeline_.signature.inputs.size());
    for (const std::string& name : names) {
      if (index_of(ordered, name)) fail_at(draft_.where, "`inputs` lists {} twice", quote(name));
      const std::size_t index = input_read_by_a_stage(name, draft_.where);
      moved_to[index] = ordered.size();
      ordered.push_back(pipeline_.signature.inputs[index]);
    }
    const auto renumber = [&](Port& port) {
      if (port.from_request()) port.index = moved_to[port.index];
    };
    for (Stage& stage : pipeline_.stages) {
      for (Binding& binding : stage.bindings) renumber(binding.source);
    }
    std::ranges::for_each(pipeline_.outputs, renumber);
    pipeline_.signature.inputs = std::move(ordered);
  }

  const PipelineDraft& draft_;
  std::vector<std::size_t> position_;  // of each of the draft's stages in the pipeline
  Pipeline pipeline_;
};

}  // namespace

void check_stage_name(const std::string& name, const Location& where) {
  if (name.empty() || name.size() > 100 || name.find_first_of("./\\") != std::string::npos ||
      printable(name) != name) {
    fail_at(where, "a stage's name needs 1 to 100 characters, with no dots, slashes or control characters");
  }
  if (lower_case(name) == "input") fail_at(where, "this name stands for the request; choose another");
}

Pipeline resolve(const PipelineDraft& draft) {
  if (draft.stages.empty()) fail_at(draft.where, "a pipeline needs at least one stage under `stages`");
  if (draft.outputs.empty()) fail_at(draft.where, "a pipeline needs at least one output under `outputs`");
  check_stage_names(draft);
  check_param_groups(draft);
  return Resolver(draft).resolve();
}

Pipeline single_stage(std::shared_ptr<const Model> model, const Location& where) {
  Pipeline pipeline{.signature = model->signature()};
  Stage& stage =
      pipeline.stages.emplace_back(Stage{.name = "stage0", .model = std::move(model), .where = where});
  for (std::size_t i = 0; i < pipeline.signature.inputs.size(); ++i) {
    stage.bindings.push_back({i, {.index = i}});
  }
  for (std::size_t i = 0; i < pipeline.signature.outputs.size(); ++i) pipeline.outputs.push_back({0, i});
  return pipeline;
}

}  // namespace sluice
