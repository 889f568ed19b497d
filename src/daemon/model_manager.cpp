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

std::string settings_of(const ServedModel& model) {
  std::string settings;
  for (const ModelConfig& version : model.versions) settings += settings_of(version);
  return settings;
}

CpuList united(const CpuList& one, const CpuList& other) {
  CpuList both;
  std::ranges::set_union(one, other, std::back_inserter(both));
  return both;
}

void check_labels(const Classes& classes, const Signature& signature) {
  for (const auto& [output, labels] : classes.labels) {
    const auto index = index_of(signature.outputs, output);
    if (!index)
      fail("`labels`: the model has no output {}; {}", quote(output),
           suggest(output, names_of(signature.outputs)));
    if (!is_numeric(signature.outputs[*index].type))
      fail("`labels`: output {} holds no scores", quote(output));
  }
}

// A new model may wait for its hosts, but must not take the place of one that is answering.
void check_replacement(const ModelSet& models, const std::string& name, const Deployment& replacement) {
  const std::optional<std::string> outage = replacement.runner().outage();
  const auto is_answering = [&](const ModelSet::Entry& old) { return old.name == name && !old.outage(); };
  if (outage && std::ranges::any_of(models.entries(), is_answering)) {
    fail(ErrorCode::kUnavailable, "model {} would stop answering: {}; try again when that host is up",
         quote(name), *outage);
  }
}

}  // namespace

std::unique_ptr<IsolatedModel> open_for_serving(ModelConfig config) {
  config.opening.plain_outputs = true;
  auto model = std::make_unique<IsolatedModel>(config);
  located(config, [&] {
    with_context(config.source.string(), [&] { check_servable(model->signature()); });
    check_labels(config.classes, model->signature());
  });
  return model;
}

ModelManager::Report ModelManager::apply(const std::vector<ServedModel>& configs) {
  Report report;
  Records kept;
  std::vector<ServedModel> changed;
  for (const ServedModel& config : configs) {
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

void ModelManager::load(const std::vector<ServedModel>& configs, const std::string& name) {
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

void ModelManager::load_beside(Records kept, const std::vector<ServedModel>& configs,
                               std::vector<std::string> removed) {
  std::vector<std::vector<std::unique_ptr<IsolatedModel>>> opened(configs.size());
  std::vector<CoreNeeds> needs(configs.size());  // the versions of a model share its cores
  for (std::size_t i = 0; i < configs.size(); ++i) {
    for (const ModelConfig& version : configs[i].versions) {
      const CoreNeeds& own = opened[i].emplace_back(open_for_serving(version))->core_needs();
      needs[i] = {united(needs[i].chosen, own.chosen), needs[i].wants_a_share || own.wants_a_share};
    }
  }
  std::vector<CpuList> taken;
  for (const auto& [name, record] : kept) taken.push_back(record.cpus);
  const std::vector<CpuList> places = place_models(needs, std::move(taken));

  ModelSet::Changes changes{.removed = std::move(removed)};
  for (std::size_t i = 0; i < configs.size(); ++i) {
    Record record{.settings = settings_of(configs[i]), .placed_by_hand = !needs[i].wants_a_share};
    for (const auto& version : opened[i]) {
      const CpuList cores = version->core_needs().wants_a_share ? places[i] : CpuList();
      const Deployment& model = changes.loaded.emplace_back(version->deploy(cores, cache_));
      check_replacement(models_, configs[i].name, model);
      record.files.insert(model.files.begin(), model.files.end());
      record.cpus = united(record.cpus, cpus_used_by(model));
    }
    warn_of_shared_cores(configs[i].name, record, kept);
    kept[configs[i].name] = record;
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
