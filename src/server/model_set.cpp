#include "server/model_set.h"

#include <algorithm>

#include "core/machine.h"
#include "core/text.h"

namespace sluice {

std::optional<std::string> ModelSet::Entry::trouble() const {
  return model ? model->trouble() : "unloaded";
}

const ServedModel& ModelSet::Entry::loaded() const {
  if (!model) fail(ErrorCode::kUnavailable, "model {} is unloaded; load it first", quote(name));
  return *model;
}

void ModelSet::close() {
  apply({.removed = names_of(entries())});
  std::unique_lock lock(alive_mutex_);
  all_gone_.wait(lock, [&] { return alive_.empty(); });
}

std::shared_ptr<const ServedModel> ModelSet::adopt(ServedModel model) {
  std::shared_ptr<const ServedModel> shared(
      new ServedModel(std::move(model)),
      [this](const ServedModel* unheld) { janitor_.post([this, unheld] { destroy(unheld); }); });
  const std::scoped_lock lock(alive_mutex_);
  alive_.insert(shared.get());
  return shared;
}

void ModelSet::destroy(const ServedModel* model) {
  {
    const std::scoped_lock lock(alive_mutex_);
    alive_.erase(model);
    all_gone_.notify_all();
  }
  delete model;
  release_free_memory();
}

void ModelSet::apply(Changes changes) {
  std::vector<std::shared_ptr<const ServedModel>> adopted;
  for (ServedModel& model : changes.loaded) adopted.push_back(adopt(std::move(model)));

  const std::scoped_lock lock(mutex_);
  for (auto& model : adopted) {
    if (!index_of(entries_, model->name))
      entries_.push_back({model->name, nullptr, std::make_shared<ModelStatistics>()});
    Entry& entry = *std::ranges::find(entries_, model->name, &Entry::name);
    entry.model = std::move(model);
    ++entry.loads;
  }
  for (Entry& entry : entries_) {
    if (std::ranges::count(changes.unloaded, entry.name) > 0) entry.model.reset();
  }
  std::erase_if(entries_,
                [&](const Entry& entry) { return std::ranges::count(changes.removed, entry.name) > 0; });
}

ModelSet::Entry ModelSet::find(std::string_view name, std::string_view version) const {
  const std::scoped_lock lock(mutex_);
  const auto index = index_of(entries_, name);
  if (!index) {
    fail(ErrorCode::kNotFound, "unknown model {}; {}", quote(name), suggest(name, names_of(entries_)));
  }
  if (!version.empty() && version != kModelVersion) {
    fail(ErrorCode::kNotFound, "model {} has no version {}; it has only version {}", quote(name),
         quote(version), kModelVersion);
  }
  return entries_[*index];
}

std::vector<ModelSet::Entry> ModelSet::entries() const {
  const std::scoped_lock lock(mutex_);
  return entries_;
}

void ModelSet::for_each_alive(const std::function<void(const ServedModel&)>& visit) const {
  const std::scoped_lock lock(alive_mutex_);
  for (const ServedModel* model : alive_) visit(*model);
}

}  // namespace sluice
