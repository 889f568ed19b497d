#include "server/model_set.h"

#include <algorithm>

#include "base/text.h"

namespace sluice {

std::optional<std::string> ModelSet::Entry::outage() const {
  return model ? model->runner().outage() : "unloaded";
}

const Deployment& ModelSet::Entry::loaded() const {
  if (!model) fail(ErrorCode::kUnavailable, "model {} is unloaded; load it first", quote(name));
  return *model;
}

void ModelSet::close() {
  apply({.removed = names_of(entries())});
  alive_.wait_until_all_are_gone();
}

void ModelSet::apply(Changes changes) {
  std::vector<std::shared_ptr<const Deployment>> adopted;
  for (Deployment& model : changes.loaded) adopted.push_back(alive_.adopt(std::move(model)));

  const Lock lock(mutex_);
  for (auto& model : adopted) {
    if (!index_of(entries_, model->name))
      entries_.push_back({model->name, nullptr, std::make_shared<ModelStatistics>(), budget_.add_share()});
    Entry& entry = *std::ranges::find(entries_, model->name, &Entry::name);
    entry.model = std::move(model);
    ++entry.loads;
  }
  for (Entry& entry : entries_) {
    if (std::ranges::count(changes.unloaded, entry.name) > 0) entry.model.reset();
  }
  std::erase_if(entries_,
                [&](const Entry& entry) { return std::ranges::count(changes.removed, entry.name) > 0; });
  std::erase_if(wanted_, [&entries = entries_](const Wanted& wanted) {
    const auto entry = std::ranges::find(entries, wanted.model->name, &Entry::name);
    return entry == entries.end() || !entry->model ||
           (entry->model != wanted.model && entry->model->stage_checksum == wanted.model->stage_checksum);
  });
}

void ModelSet::release_unwanted() {
  static constexpr std::chrono::seconds kLongestSilence{10};  // a front probes each second
  const Lock lock(mutex_);
  std::erase_if(wanted_, [](const Wanted& wanted) { return Clock::now() > wanted.when + kLongestSilence; });
}

ModelSet::Entry ModelSet::find(std::string_view name, std::string_view version,
                               std::string_view checksum) const {
  const Lock lock(mutex_);
  const auto index = index_of(entries_, name);
  if (!index) {
    fail(ErrorCode::kNotFound, "unknown model {}; {}", quote(name), suggest(name, names_of(entries_)));
  }
  if (!version.empty() && version != kModelVersion) {
    fail(ErrorCode::kNotFound, "model {} has no version {}; it has only version {}", quote(name),
         quote(version), kModelVersion);
  }
  Entry entry = entries_[*index];
  if (checksum.empty() || !entry.model) return entry;
  for (Wanted& wanted : wanted_) {
    if (wanted.model->name != name || wanted.model->stage_checksum != checksum) continue;
    wanted.when = Clock::now();
    entry.model = wanted.model;
    return entry;
  }
  if (entry.model->stage_checksum == checksum) wanted_.push_back({entry.model, Clock::now()});
  return entry;
}

std::vector<ModelSet::Entry> ModelSet::entries() const {
  const Lock lock(mutex_);
  return entries_;
}

}  // namespace sluice
