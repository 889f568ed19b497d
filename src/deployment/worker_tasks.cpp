#include "deployment/worker_tasks.h"

#include "engines/registry.h"
#include "pipeline/bundle.h"
#include "pipeline/lazy_model.h"

namespace sluice {

namespace {

// Another Sluice may send it a stage's tensors under the stage's own names.
bool is_one_stage(const Pipeline& pipeline) {
  const Stage& stage = pipeline.stages.front();
  const auto keeps_name = [&](const Binding& binding) {
    return pipeline.spec_of(binding.source).name == stage.model->signature().inputs[binding.input].name;
  };
  for (std::size_t i = 0; i < pipeline.outputs.size(); ++i) {
    if (pipeline.spec_of(pipeline.outputs[i]).name != pipeline.signature.outputs[i].name) return false;
  }
  return pipeline.stages.size() == 1 && std::ranges::all_of(stage.bindings, keeps_name);
}

}  // namespace

SavedPlan save_plan(const OpenedModel& model, Plan plan, const std::filesystem::path& folder) {
  const Pipeline& source = model.source().pipeline;
  const bool is_uncut = plan.pipeline.stages.size() == 1;  // and then it may know its checksum already
  const std::string checksum =
      is_one_stage(source) ? checksum_of((is_uncut ? plan.pipeline : source).stages.front()) : "";
  SavedPlan saved{.plan = std::move(plan),
                  .sample = encode(model.config().partition.sample.or_stored(source)),
                  .checksum = checksum,
                  .next_hosts = source.next_hosts};
  for (Stage& stage : saved.plan.pipeline.stages) {
    if (stage.has_remote_replica()) stage.checksum = checksum_of(stage);
    saved.signatures.push_back(stage.model->signature());
    StageFiles& files = saved.stage_files.emplace_back();
    if (stage.is_remote()) continue;
    const std::filesystem::path own = folder / std::to_string(saved.stage_files.size());
    std::filesystem::create_directories(own);
    files = with_context(stage.where.text(), [&] { return stage.model->contents().save(own); }).under(own);
  }
  saved.sources = model.source().snapshot->checksums();  // last, as planning may have read more
  return saved;
}

Plan restore(const SavedPlan& saved) {
  Plan plan = saved.plan;
  for (std::size_t i = 0; i < plan.pipeline.stages.size(); ++i) {
    Stage& stage = plan.pipeline.stages[i];
    const Signature& signature = saved.signatures.at(i);
    stage.model = make_lazy_model(signature, saved.stage_files.at(i), [] {}, load_saved_model);
    if (!stage.is_remote()) with_context(stage.where.text(), [&] { stage.model->contents(); });
  }
  return plan;
}

}  // namespace sluice
