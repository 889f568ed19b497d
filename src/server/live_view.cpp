#include "server/live_view.h"

#include "generation/completion.h"
#include "profiler/report/documents.h"
#include "profiler/report/trace.h"

namespace sluice {
namespace {

constexpr std::size_t kMostTracedRuns = 8192;

}  // namespace

std::string live_report(const std::vector<ModelSet::Entry>& entries) {
  Json models = Json::array();
  for (const ModelSet::Entry& entry : entries) {
    if (!entry.model) continue;
    const Profile profile = recent_profile(entry.model->runner().history());
    Json json{
        {"name", entry.title()}, {"plan", entry.model->plan}, {"batched", entry.model->max_batch() > 0}};
    json.update(profile_json(profile));
    json.erase("batch");
    if (entry.model->language)
      json["generation"] = generation_json(entry.model->language->generator.counters());
    json["timeline"] = timeline_json(profile.history);
    models.push_back(std::move(json));
  }
  return dump({{"models", std::move(models)}});
}

std::string live_trace(const std::vector<ModelSet::Entry>& entries) {
  std::vector<NamedHistory> histories;
  for (const ModelSet::Entry& entry : entries) {
    if (entry.model) histories.push_back({entry.title(), entry.model->runner().history()});
  }
  return format_trace(histories, kMostTracedRuns);
}

}  // namespace sluice
