#include "daemon/model_manager.h"

#include <algorithm>

#include "core/log.h"
#include "core/machine.h"
#include "core/text.h"
#include "partitioner/dealing.h"

namespace sluice {
namespace {

CpuList cpus_used_by(const ServedModel& model) {
  std::vector<Device> devices;
  for (const StageCounters& stage : model.entrance->scheduler().counters()) {
    devices.insert(devices.end(), stage.devices.begin(), stage.devices.end());
  }
  return cpus_of(devices);
}

void place_beside(std::vector<ModelLoader>& loaders, std::vector<CpuList> taken) {
  if (loaders.size() + taken.size() == 1) return;  // the machine is its own
  std::vector<ModelLoader*> unplaced;
  for (ModelLoader& loader : loaders) {
    if (CpuList chosen = loader.chosen_cores(); !chosen.empty()) taken.push_back(std::move(chosen));
    if (loader.needs_cores()) unplaced.push_back(&loader);
  }
  const std::vector<CpuList> shares = share_cores(usable_cpus(), taken, unplaced.size());
  for (std::size_t i = 0; i < shares.size(); ++i) unplaced[i]->give_cores(shares[i]);
}

}  // namespace

ModelManager::Report ModelManager::apply(const std::vector<ModelConfig>& configs) {
  Report report;
  Records kept;
  std::vector<ModelConfig> changed;
  for (const ModelConfig& config : configs) {
    const auto known = records_.find(config.name);
    if (known != records_.end() && known->second.settings == config.settings() &&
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
  std::vector<ModelLoader> loaders(configs.begin(), configs.end());
  std::vector<bool> by_hand;
  for (const ModelLoader& loader : loaders) by_hand.push_back(!loader.needs_cores());
  std::vector<CpuList> taken;
  for (const auto& [name, record] : kept) taken.push_back(record.cpus);
  place_beside(loaders, std::move(taken));

  ModelSet::Changes changes{.removed = std::move(removed)};
  for (std::size_t i = 0; i < configs.size(); ++i) {
    const ModelLoader loader =
        std::move(loaders[i]);  // its copies of the weights go before the next is loaded
    const ServedModel& model = changes.loaded.emplace_back(loader.start(&cache_));
    const Record record{model.provisional ? "" : configs[i].settings(), loader.files(), cpus_used_by(model),
                        by_hand[i]};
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
