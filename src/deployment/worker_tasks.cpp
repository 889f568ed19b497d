#include "deployment/worker_tasks.h"

#include "engines/registry.h"
#include "pipeline/lazy_model.h"

namespace sluice {

SavedPlan save_plan(const OpenedModel& model, Plan plan, const std::filesystem::path& folder) {
  SavedPlan saved{.plan = std::move(plan), .sample = encode(model.config().partition.sample)};
  for (const Stage& stage : saved.plan.pipeline.stages) {
    saved.signatures.push_back(stage.model->signature());
    StageFiles& files = saved.stage_files.emplace_back();
    if (stage.is_remote()) continue;
    const std::filesystem::path own = folder / std::to_string(saved.stage_files.size());
    std::filesystem::create_directories(own);
    const StageFiles names =
        with_context(stage.where.text(), [&] { return stage.model->contents().save(own); });
    files = {own / names.lib, own / names.json, own / names.params};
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
