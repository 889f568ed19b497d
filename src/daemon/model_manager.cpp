#include "daemon/model_manager.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "platform/machine.h"

namespace sluice {
namespace {

CpuList cpus_used_by(const Deployment& model) {
  if (model.runner().traits().is_inline) return {};
  std::vector<Device> devices;
  for (const StageCounters& stage : model.runner().counters())
    devices.insert(devices.end(), stage.devices.begin(), stage.devices.end());
  return cpus_of(devices);
}

}  // namespace

std::unique_ptr<IsolatedModel> open_for_serving(ModelConfig config) {
  config.opening.plain_outputs = true;
  auto model = std::make_unique<IsolatedModel>(config);
  located(config, [&] { with_context(config.source.string(), [&] { check_servable(model->signature()); }); });
  return model;
}

ModelManager::Report ModelManager::apply(const std::vector<ModelConfig>& configs) {
  Report report;
  Records kept;
  std::vector<ModelConfig> changed;
  for (const ModelConfig& config : configs) {
    const auto known = records_.find(config.name);
    if (known != records_.end() && known->second.settings == settings_of(config) &&
        unchanged(known->second.files)) {
      report.unchanged.push_back(kept.insert(*known).first->first);
    } else {
      report.loaded.push_back(changed.emplace_back(config).name);
    }
  }
  for (const auto& [name, record] : records_) {
    if (!index_of(configs, name)) report.removed.push_back(name);
  }
  load_beside(std::move(kept), changed, report.removed);
  return report;
}

void ModelManager::load(const std::vector<ModelConfig>& configs, const std::string& name) {
  const auto index = index_of(configs, name);
  if (!index) {
    fail(ErrorCode::kNotFound, "the daemon's file has no model {}; {}", quote(name),
         suggest(name, names_of(configs)));
  }
  Records kept = records_;
  kept.erase(name);
  load_beside(std::move(kept), {configs[*index]}, {});
}

void ModelManager::unload(const std::string& name) {
  models_.apply({.unloaded = {models_.find(name, "").name}});
}

void ModelManager::load_beside(Records kept, const std::vector<ModelConfig>& configs,
                               std::vector<std::string> removed) {
  std::vector<std::unique_ptr<IsolatedModel>> opened;
  std::vector<CoreNeeds> needs;
  for (const ModelConfig& config : configs)
    needs.push_back(opened.emplace_back(open_for_serving(config))->core_needs());
  std::vector<CpuList> taken;
  for (const auto& [name, record] : kept) taken.push_back(record.cpus);
  const std::vector<CpuList> places = place_models(needs, std::move(taken));

  ModelSet::Changes changes{.removed = std::move(removed)};
  for (std::size_t i = 0; i < configs.size(); ++i) {
    const Deployment& model = changes.loaded.emplace_back(opened[i]->deploy(places[i], cache_));
    const Record record{settings_of(configs[i]), model.files, cpus_used_by(model), !needs[i].wants_a_share};
    warn_of_shared_cores(model.name, record, kept);
    kept[model.name] = record;
  }
  models_.apply(std::move(changes));
  records_ = std::move(kept);
  release_free_memory();
}

void ModelManager::warn_of_shared_cores(const std::string& name, const Record& record,
                                        const Records& others) {
  for (const auto& [other_name, other] : others) {
    CpuList shared;
    std::ranges::set_intersection(record.cpus, other.cpus, std::back_inserter(shared));
    if (shared.empty() || (record.placed_by_hand && other.placed_by_hand)) continue;
    log::warning("models {} and {} share cpu:{}, as no more cores were free; give both `devices` to choose",
                 other_name, name, format_cpu_list(shared));
    return;
  }
}

}  // namespace sluice
