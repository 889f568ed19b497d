#include "deployment/plan_cache.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/files.h"
#include "base/folder.h"
#include "base/json.h"
#include "base/json_value.h"
#include "base/log.h"
#include "base/yaml_value.h"
#include "engines/registry.h"
#include "gpu/stage/devices.h"
#include "partitioner/assignment.h"
#include "partitioner/baseline.h"
#include "pipeline/bundle.h"
#include "pipeline/resolve.h"
#include "platform/machine.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kAlwaysKept = 16;
constexpr std::size_t kKeptForEachModel = 2;  // the one in use, and the one to roll back to
constexpr std::chrono::days kLongestUnused{30};
constexpr std::string_view kEntryPrefix = "plan-";
constexpr const char* kOptimizedSuffix = "-optimized";
constexpr std::uint64_t kLeastWeightsToOptimize = 8U << 20U;

std::string entry_name(const Source& source, const PartitionOptions& options, const std::string& identity) {
  std::string devices =
      format_devices(single_cores(options.devices.empty() ? options.spare_devices : options.devices));
  for (const Device& gpu : gpus_for(source.pipeline, options.devices))
    devices += fmt::format(" {} {}", gpu.name(), describe_gpu(gpu));
  std::string versions;
  for (const Engine* engine : engines()) versions += engine->version() + " ";
  const std::string checksum =
      checksum_of_text(fmt::format("{}\n{}\n{}\n{}\n{}\n{}", SLUICE_VERSION, versions,
                                   read_topology().cpu_model, instruction_sets(), devices, identity));
  return std::string(kEntryPrefix) + checksum.substr(checksum.find(':') + 1);
}

// A source that was cut is kept as a bundle. Anything else needs only its devices, and how it is computed.
bool was_cut(const Source& source, std::size_t stage_count) {
  return stage_count > source.pipeline.stages.size();
}

Forecast read_forecast(const JsonValue& json) {
  return {json.at("rate").as_double(), json.at("latency").as_double(), json.at("bottleneck").text(),
          json.at("gap").as_double(), true};
}

void note_use_of(const fs::path& entry) {
  std::error_code read_only;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), read_only);
}

// Stages that are neighbours in one engine are optimised together as they load.
Stage* stage_to_optimize(Pipeline& pipeline) {
  const auto stage = std::ranges::max_element(pipeline.stages, {}, [](const Stage& each) {
    return each.is_remote() ? 0 : each.model->weight_bytes();
  });
  if (pipeline.language || !std::ranges::all_of(stage->devices, &Device::is_cpu) || stage->memory ||
      stage->model->weight_bytes() < kLeastWeightsToOptimize || piece_bytes_for(pipeline) > 0)
    return nullptr;
  const auto is_alike = [&](const Stage& other) {
    return !other.is_remote() && &engine_for(other) == &engine_for(*stage);
  };
  return std::ranges::count_if(pipeline.stages, is_alike) == 1 ? &*stage : nullptr;
}

Plan read_entry(const fs::path& entry, const Source& source) {
  const JsonValue json = JsonValue::parse(MappedFile(entry / "plan.json").text());
  const std::vector<JsonValue> stages = json.at("devices").items();
  Plan plan{was_cut(source, stages.size()) ? open_source(entry / "bundle").pipeline : source.pipeline,
            json.at("reason").text() + " (cached)", read_forecast(json.at("forecast"))};
  if (const auto difference = json.find("gpu_difference"))
    plan.check = {.gpu_difference = difference->text()};
  plan.pipeline.batch = std::clamp<std::size_t>(json.at("batch").as_size(), 1, kLargestPlannedBatch);
  if (stages.size() != plan.pipeline.stages.size()) fail("it lists the wrong number of stages");
  for (std::size_t i = 0; i < stages.size(); ++i) {
    std::vector<Device>& devices = plan.pipeline.stages[i].devices = {};
    for (const JsonValue& name : stages[i].items())
      require_device(devices.emplace_back(Device::parse(name.text())));
    plan.pipeline.stages[i].compute =
        read_compute(YamlValue::parse(json.at("computes").items().at(i).text(), entry));
    if (devices.empty()) fail("it leaves a stage without a device");
  }
  note_use_of(entry);
  return plan;
}

// Nothing if its model's files have gone, or it cannot be read.
std::optional<std::string> model_of(const fs::path& entry) {
  try {
    const JsonValue json = JsonValue::parse(MappedFile(entry / "plan.json").text());
    return fs::exists(json.at("source").text())
               ? std::optional(json.at("model").text() + " " + json.at("source").text())
               : std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

// However many models a daemon has, each keeps its own plan.
void remove_least_used(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with(kEntryPrefix) &&
        fs::exists(entry.path() / "plan.json")) {
      entries.emplace_back(entry.last_write_time(), entry.path());
    }
  }
  std::ranges::sort(entries, std::greater());
  std::map<std::string, std::size_t> counts;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto& [used, entry] = entries[i];
    const std::optional<std::string> model = model_of(entry);
    const bool is_wanted = model && ++counts[*model] <= kKeptForEachModel &&
                           fs::file_time_type::clock::now() - used < kLongestUnused;
    const bool is_large = entry.string().ends_with(kOptimizedSuffix);
    if ((i >= kAlwaysKept || is_large) && !is_wanted) fs::remove_all(entry);
  }
}

}  // namespace

Plan PlanCache::plan(const Source& source, const PartitionOptions& options,
                     const std::function<std::string()>& identity) const {
  if (folder_.empty()) return plan_for_serving(source, options);
  ScratchDir::remove_abandoned(folder_);
  const fs::path entry = folder_ / entry_name(source, options, identity());
  try {
    if (fs::exists(entry)) return read_entry(entry, source);
  } catch (const std::exception& error) {
    log::warning("not using the cached plan {}: {}", entry.string(), error.what());
  }
  Plan plan = plan_for_serving(source, options);
  try {
    if (plan.forecast) store(source, plan, *plan.forecast, entry);
  } catch (const std::exception& error) {
    log::warning("cannot cache the plan: {}; set `cache` to another folder, or to off", error.what());
  }
  return plan;
}

Pipeline PlanCache::optimized(Pipeline planned, const Source& source, const PartitionOptions& options,
                              const std::function<std::string()>& identity) const {
  Stage* const stage = folder_.empty() || options.has_memory_limit ? nullptr : stage_to_optimize(planned);
  if (stage == nullptr) return planned;
  // A stage that was cut may be another next time, if its plan is made again.
  const std::string which =
      planned.stages.size() == source.pipeline.stages.size() ? stage->name : checksum_of(*stage);
  const fs::path entry =
      folder_ / (entry_name(source, options, identity() + which + std::string(engine_for(*stage).name())) +
                 kOptimizedSuffix);
  try {
    if (fs::exists(entry)) {
      const std::string checksum =
          JsonValue::parse(MappedFile(entry / "plan.json").text()).at("checksum").text();
      stage->model = open_source(entry / "bundle").pipeline.stages.front().model;
      stage->checksum = checksum;
      note_use_of(entry);
      return planned;
    }
  } catch (const std::exception& error) {
    log::warning("not using the cached stage {}: {}", entry.string(), error.what());
  }
  try {
    if (const ModelPtr model = engine_for(*stage).optimize_for_cores(*stage->model)) {
      stage->checksum = checksum_of(*stage);
      const Pipeline alone = single_stage(stage->model = model, stage->where);
      write_entry(entry, {{"model", model_ + kOptimizedSuffix}, {"checksum", stage->checksum}}, source,
                  &alone);
    }
  } catch (const std::exception& error) {
    log::info("not keeping an optimised stage: {}", error.what());
  }
  return planned;
}

void PlanCache::store(const Source& source, const Plan& plan, const Forecast& forecast,
                      const fs::path& entry) const {
  Json json{{"model", model_},
            {"reason", plan.reason + (plan.lowering ? "; " + describe_lowering(*plan.lowering) : "")},
            {"batch", plan.pipeline.batch},
            {"forecast",
             {{"rate", forecast.rate},
              {"latency", forecast.latency},
              {"bottleneck", forecast.bottleneck},
              {"gap", forecast.gap}}}};
  if (plan.check && !plan.check->gpu_difference.empty()) json["gpu_difference"] = plan.check->gpu_difference;
  for (const Stage& stage : plan.pipeline.stages) {
    json["devices"].push_back(device_names(stage.devices));
    json["computes"].push_back(dump(keys_of(stage.compute)));
  }
  write_entry(entry, std::move(json), source,
              was_cut(source, plan.pipeline.stages.size()) ? &plan.pipeline : nullptr);
}

void PlanCache::write_entry(const fs::path& entry, Json json, const Source& source,
                            const Pipeline* bundle) const {
  if (fs::create_directories(folder_))
    fs::permissions(folder_, fs::perms::owner_all);  // it holds weights and code
  json["source"] = fs::absolute(source.path).string();
  write_whole_folder(entry, [&](const fs::path& staged) {
    write_file(staged / "plan.json", dump(json, 2) + "\n");
    if (bundle != nullptr) write_bundle(*bundle, staged / "bundle");
  });
  remove_least_used(folder_);
}

}  // namespace sluice
