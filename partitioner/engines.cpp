#include "partitioner/engines.h"

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "pipeline/splice.h"
#include "pipeline/state.h"

namespace sluice {
namespace {

const Engine& engine_asked_for(const Stage& stage, const std::vector<Device>& given) {
  const Engine& own = engine_for(*stage.model);
  const std::vector<Device> devices = given.empty() ? std::vector<Device>(1) : given;
  if (std::ranges::any_of(devices, &Device::is_openvino) &&
      !why_unsupported(*stage.model, Device::Kind::kOpenVino))
    return openvino_engine();
  const auto cores = std::ranges::find_if(devices, &Device::is_cpu);
  if (cores == devices.end()) return own;
  if (!stage.compute.engine.empty()) return engine_for(stage);
  const Precision precision = stage.compute.arithmetic();
  for (const Engine* engine : engines_for(*stage.model)) {
    if (precision != Precision::kTf32 && !engine->why_absent(*cores) &&
        engine->has_precision(precision, *cores))
      return *engine;
  }
  return own;
}

Pipeline cut_for_engine(Pipeline pipeline, std::size_t index, const std::vector<Device>& spare) {
  Stage& stage = pipeline.stages[index];
  const Engine& engine = engine_asked_for(stage, stage.devices);
  for (const Device& device : stage.devices) require_runs_on(*stage.model, device);
  stage.compute.engine = engine.name();
  const Compute refused{.flush_underflow = stage.compute.flush_underflow};
  const std::unique_ptr<ModelParts> parts = engine.divide(*stage.model, 1);
  std::vector<Compute> computes;
  std::string refusal;
  for (std::size_t part = 0; part < parts->size(); ++part) {
    computes.push_back(parts->refusal(part).empty() ? stage.compute : refused);
    if (parts->refusal(part).empty()) continue;
    log::info("stage {}: {} does not get {}", quote(stage.name), engine.name(),
              refusal = parts->refusal(part));
  }
  if (refusal.empty()) return pipeline;

  if (std::ranges::count(computes, stage.compute) == 0 || !can_divide(pipeline, index)) {
    const Engine& own = engine_for(*stage.model);
    log::warning("stage {} runs in {}, and not in {}, because of {}", quote(stage.name), own.name(),
                 engine.name(), refusal);
    stage.compute.engine = own.name();
  } else {
    pipeline = with_parts(std::move(pipeline), index, *parts, computes);
  }
  for (Stage& each : pipeline.stages | std::views::drop(index) | std::views::take(1 + computes.size())) {
    if (each.compute.engine == engine.name() ||
        std::erase_if(each.devices, std::mem_fn(&Device::is_openvino)) == 0)
      continue;
    if (each.devices.empty()) each.devices = single_cores(spare);
  }
  return pipeline;
}

}  // namespace

bool asks_for_another_engine(const Stage& stage, const std::vector<Device>& devices) {
  return !stage.is_remote() && &engine_asked_for(stage, devices) != &engine_for(*stage.model);
}

bool can_divide(const Pipeline& pipeline, std::size_t stage) {
  const Stage& own = pipeline.stages[stage];
  return state_names_of(pipeline, stage).empty() && own.links.empty() && own.param_groups.empty() &&
         !own.has_remote_replica();
}

Pipeline with_parts(Pipeline pipeline, std::size_t stage, const ModelParts& parts,
                    const std::vector<Compute>& computes) {
  std::vector<std::size_t> stage_of_part;
  std::vector<Compute> own;
  for (const Compute& compute : computes) {
    if (own.empty() || own.back() != compute) own.push_back(compute);
    stage_of_part.push_back(own.size() - 1);
  }
  if (own.size() > 1) pipeline = splice(std::move(pipeline), stage, parts.join(stage_of_part));
  for (std::size_t i = 0; i < own.size(); ++i) pipeline.stages[stage + i].compute = own[i];
  return pipeline;
}

Pipeline cut_for_engines(Pipeline pipeline, const Source& source, const std::vector<Device>& spare) {
  const std::size_t count = pipeline.stages.size();
  for (std::size_t index = pipeline.language ? 0 : count; index-- > 0;) {
    const Stage& stage = pipeline.stages[index];
    if (!asks_for_another_engine(stage, stage.devices)) continue;
    const std::string where = stage.where.text();
    pipeline = with_context(where, [&] { return cut_for_engine(std::move(pipeline), index, spare); });
  }
  if (pipeline.stages.size() > count) number_stages(pipeline, source);
  return pipeline;
}

void number_stages(Pipeline& pipeline, const Source& source) {
  if (source.kind != Source::Kind::kModel) return;
  for (std::size_t i = 0; i < pipeline.stages.size(); ++i) {
    pipeline.stages[i].name = fmt::format("stage{}", i);
    pipeline.stages[i].where.subject = "stage " + quote(pipeline.stages[i].name);
  }
}

Compute compute_here(const Stage& stage, const Device& device) {
  const Engine& engine = engine_for(stage);
  Compute compute = stage.compute;
  if (!compute.engine.empty()) compute.engine = engine.name();
  if (!engine.has_precision(compute.arithmetic(), device)) compute.precision = Precision::kFp32;
  compute.flush_underflow &= device.is_cpu() && engine.can_flush_underflow();
  return compute;
}

std::vector<std::string> describe_changes(const Pipeline& pipeline) {
  std::vector<std::string> changes;
  for (const Stage& stage : pipeline.stages) {
    if (stage.is_remote() || stage.compute == Compute()) continue;
    const std::string& asked = stage.compute.engine;
    const std::string subject = "stage " + quote(stage.name);
    if (const Engine& own = engine_for(*stage.model); !asked.empty() && asked != own.name()) {
      const auto why =
          pipeline.language ? "it is a language model's" : engine_named(asked, *stage.model).why_absent({});
      if (why)
        changes.push_back(fmt::format("{} runs in {}, and not in {}: {}", subject, own.name(), asked, *why));
    }
    if (stage.compute.flush_underflow && !engine_for(stage).can_flush_underflow())
      changes.push_back(
          fmt::format("{} keeps its underflow, which {} cannot flush", subject, engine_for(stage).name()));
    std::vector<Device> lacking;
    std::ranges::copy_if(stage.devices, std::back_inserter(lacking), [&](const Device& device) {
      return !device.is_remote() && compute_here(stage, device).arithmetic() != stage.compute.arithmetic();
    });
    if (lacking.empty()) continue;
    changes.push_back(fmt::format("{} runs in fp32 on {}, where no installed engine has {} for it", subject,
                                  format_devices(lacking), name_of(stage.compute.arithmetic())));
  }
  return changes;
}

bool rounds_differently(const Pipeline& pipeline) {
  return std::ranges::any_of(pipeline.stages, [](const Stage& stage) {
    if (stage.is_remote() || needs_gpu(*stage.model)) return false;
    return !gpus_among(stage.devices).empty() || stage.compute.flush_underflow ||
           &engine_for(stage) != &engine_for(*stage.model);
  });
}

Pipeline as_written(Pipeline pipeline) {
  for (Stage& stage : pipeline.stages) {
    if (gpus_among(stage.devices).empty()) stage.compute = {};
  }
  return pipeline;
}

}  // namespace sluice
