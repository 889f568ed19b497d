#include "pipeline/splice.h"

#include <set>
#include <span>

#include "base/text.h"
#include "pipeline/resolve.h"

namespace sluice {
namespace {

void adopt_settings(Stage& stage, const Stage& outer, const Pipeline& inner) {
  for (Device& device : stage.devices) {  // its host still knows it by its old name
    if (device.is_remote() && device.address().model.empty())
      device = Device::parse(device.name() + "/" + stage.name);
  }
  if (!outer.devices.empty()) stage.devices = outer.devices;
  stage.compute.override_with(outer.compute);
  stage.rows_independent |= outer.rows_independent || inner.rows_independent;
  for (std::string& group : stage.param_groups) group.insert(0, outer.name + "-");
  if (inner.stages.size() == 1) {
    stage.name = outer.name;
    stage.param_groups.insert(stage.param_groups.end(), outer.param_groups.begin(), outer.param_groups.end());
  } else {
    stage.name.insert(0, outer.name + "-");
  }
}

// Rebinds a stage of `before`, and moves each of its links to the stages that now stand for the producer.
template <typename Translate>
void rebind(Stage& stage, const Pipeline& before, const std::vector<Stage>& after,
            const Translate& translate) {
  const std::map<std::string, LinkChoice> links = std::exchange(stage.links, {});
  for (const auto& [input, source] : std::exchange(stage.bindings, {})) {
    const std::optional<Port> port = translate(source);
    if (!port) continue;  // an input with a default, which the outer stage leaves unbound
    stage.bindings.push_back({input, *port});
    if (source.from_request() || port->from_request()) continue;
    if (const auto link = links.find(before.stages[source.stage].name); link != links.end())
      stage.links[after[port->stage].name] = link->second;
  }
}

}  // namespace

Pipeline splice(Pipeline pipeline, std::size_t stage, Pipeline inner) {
  const Stage& outer = pipeline.stages[stage];
  if (inner.stages.size() > 1 && (!outer.links.empty() || !outer.param_groups.empty()))
    fail_at(outer.where,
            "it becomes several stages, so it can have no `links` or `param_groups`; remove them");
  const auto names_a_model = [](const Device& device) {
    return device.is_remote() && !device.address().model.empty();
  };
  if (inner.stages.size() > 1 && std::ranges::any_of(outer.devices, names_a_model))
    fail_at(outer.where, "it becomes several stages, so its `device` must be a host without a model's name");

  const auto from_inner = [&](Port port) -> std::optional<Port> {
    if (!port.from_request()) return Port{stage + port.stage, port.index};
    const auto binding = std::ranges::find(outer.bindings, port.index, &Binding::input);
    return binding != outer.bindings.end() ? std::optional(binding->source) : std::nullopt;
  };
  const auto from_outer = [&](Port port) {
    if (port.from_request() || port.stage < stage) return port;
    if (port.stage > stage) return Port{port.stage + inner.stages.size() - 1, port.index};
    if (const std::optional<Port> source = from_inner(inner.outputs[port.index])) return *source;
    fail_at(outer.where, "output {} is an input that is not bound; bind it",
            quote(pipeline.spec_of(port).name));
  };

  std::vector<Stage> stages(pipeline.stages.begin(),
                            pipeline.stages.begin() + static_cast<std::ptrdiff_t>(stage));
  for (Stage piece : inner.stages) {
    adopt_settings(piece, outer, inner);
    rebind(piece, inner, stages, from_inner);
    if (inner.stages.size() == 1) piece.links = outer.links;
    stages.push_back(std::move(piece));
  }
  for (Stage later : std::span(pipeline.stages).subspan(stage + 1)) {
    rebind(later, pipeline, stages, from_outer);
    stages.push_back(std::move(later));
  }
  for (Port& output : pipeline.outputs) output = from_outer(output);

  std::set<std::string_view> names;
  for (const Stage& each : stages) {
    check_stage_name(each.name, outer.where);
    if (!names.insert(each.name).second)
      fail_at(outer.where, "one of its stages would be named {}, as another is; rename one",
              quote(each.name));
  }
  pipeline.stages = std::move(stages);
  return pipeline;
}

}  // namespace sluice
