#include "server/model_set.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace sluice {

namespace {

template <typename Entries>
auto entry_of(Entries& entries, const std::string& name, ModelVersion version) {
  return std::ranges::find_if(entries, [&](const ModelSet::Entry& entry) {
    return entry.name == name && entry.version.number == version.number;
  });
}

std::vector<std::string> default_names(const std::vector<ModelSet::Entry>& entries) {
  std::vector<std::string> names;
  for (const ModelSet::Entry& entry : entries) {
    if (entry.is_default) names.push_back(entry.name);
  }
  return names;
}

}  // namespace

std::string ModelSet::Entry::title() const {
  return version.is_listed ? fmt::format("{}:{}", name, version.number) : name;
}

std::optional<std::string> ModelSet::Entry::outage() const {
  return model ? model->runner().outage() : "unloaded";
}

const Deployment& ModelSet::Entry::loaded() const {
  if (!model) fail(ErrorCode::kUnavailable, "model {} is unloaded; load it first", quote(name));
  return *model;
}

void ModelSet::close() {
  apply({.removed = names()});
  alive_.wait_until_all_are_gone();
}

// A model's versions lie together, ascending, and have one share of the bytes.
void ModelSet::put(std::shared_ptr<const Deployment> model) {
  auto entry = entry_of(entries_, model->name, model->version);
  if (entry == entries_.end()) {
    entry = std::ranges::find(entries_, model->name, &Entry::name);
    const auto share = entry != entries_.end() ? entry->share : budget_.add_share();
    while (entry != entries_.end() && entry->name == model->name &&
           entry->version.number < model->version.number)
      ++entry;
    entry = entries_.insert(entry, {model->name, {}, nullptr, std::make_shared<ModelStatistics>(), share});
  }
  entry->version = model->version;
  entry->model = std::move(model);
  ++entry->loads;
}

void ModelSet::apply(Changes changes) {
  std::vector<std::shared_ptr<const Deployment>> adopted;
  for (Deployment& model : changes.loaded) {
    model.version.is_highest = std::ranges::none_of(changes.loaded, [&](const Deployment& other) {
      return other.name == model.name && other.version.number > model.version.number;
    });
  }
  for (Deployment& model : changes.loaded) adopted.push_back(alive_.adopt(std::move(model)));
  for (const auto* names : {&changes.unloaded, &changes.removed}) {
    for (const std::string& name : *names) {
      for (const auto& model : alive_.with_sequences(name)) {
        if (std::ranges::count(adopted, model) == 0) model->batcher->close_sequences();
      }
    }
  }

  const Lock lock(mutex_);
  for (const auto& model : adopted) put(model);
  std::erase_if(entries_, [&](const Entry& entry) {
    return std::ranges::count(adopted, entry.name, &Deployment::name) > 0 &&
           std::ranges::count(adopted, entry.model) == 0;
  });
  for (Entry& entry : entries_) {
    if (std::ranges::count(changes.unloaded, entry.name) > 0) entry.model.reset();
  }
  std::erase_if(entries_,
                [&](const Entry& entry) { return std::ranges::count(changes.removed, entry.name) > 0; });
  for (std::size_t i = 0; i < entries_.size(); ++i)
    entries_[i].is_default = i + 1 == entries_.size() || entries_[i + 1].name != entries_[i].name;
  for (const Wanted& wanted : std::exchange(wanted_, {})) {
    const auto entry = entry_of(entries_, wanted.model->name, wanted.model->version);
    if (entry != entries_.end() && entry->model &&
        (entry->model == wanted.model || entry->model->stage_checksum != wanted.model->stage_checksum))
      wanted_.push_back(wanted);
  }
}

Deployments ModelSet::replaced(const Entry& entry, bool by_default) const {
  Deployments found = alive_.with_sequences(entry.name);
  if (found.empty()) return found;
  const Lock lock(mutex_);
  for (const Entry& current : entries_) std::erase(found, current.model);
  std::erase_if(found, [&](const auto& model) {
    return model == entry.model ||
           (by_default ? !model->version.is_highest : model->version.number != entry.version.number);
  });
  return found;
}

void ModelSet::release_unwanted() {
  static constexpr std::chrono::seconds kLongestSilence{10};  // a front probes each second
  const Lock lock(mutex_);
  std::erase_if(wanted_, [](const Wanted& wanted) { return Clock::now() > wanted.when + kLongestSilence; });
}

const ModelSet::Entry& ModelSet::entry_for(std::string_view name, std::string_view version) const {
  std::vector<std::uint64_t> known;
  for (const Entry& entry : entries_) {
    if (entry.name != name) continue;
    if (version.empty() ? entry.is_default : parse_number<std::uint64_t>(version) == entry.version.number)
      return entry;
    if (!version.empty()) known.push_back(entry.version.number);
  }
  if (known.empty())
    fail(ErrorCode::kNotFound, "unknown model {}; {}", quote(name), suggest(name, default_names(entries_)));
  fail(ErrorCode::kNotFound, "model {} has no version {}; it has only version{} {}", quote(name),
       quote(version), known.size() > 1 ? "s" : "", fmt::join(known, ", "));
}

ModelSet::Entry ModelSet::find(std::string_view name, std::string_view version,
                               std::string_view checksum) const {
  const Lock lock(mutex_);
  Entry entry = entry_for(name, version);
  if (checksum.empty() || !entry.model) return entry;
  for (Wanted& wanted : wanted_) {
    if (wanted.model->name != name || wanted.model->version.number != entry.version.number ||
        wanted.model->stage_checksum != checksum)
      continue;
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

std::vector<ModelSet::Entry> ModelSet::versions_of(std::string_view name) const {
  const Lock lock(mutex_);
  entry_for(name, "");
  std::vector<Entry> versions;
  std::ranges::copy_if(entries_, std::back_inserter(versions),
                       [&](const Entry& entry) { return entry.name == name; });
  return versions;
}

std::vector<std::string> ModelSet::names() const {
  const Lock lock(mutex_);
  return default_names(entries_);
}

}  // namespace sluice
