#include "server/metadata.h"

#include "base/json.h"
#include "tensor/raw_tensor.h"
#include "tensor/signature_json.h"

namespace sluice {
namespace {

constexpr std::string_view kPlatform = "sluice";

// Clients take every listed input for a required one, so those with defaults are accepted but not listed.
template <typename Describe>
Json list(const std::vector<TensorSpec>& specs, bool inputs, const Describe& describe) {
  Json listed = Json::array();
  for (TensorSpec spec : specs) {
    if (spec.type == DataType::kOpaque || (inputs && spec.optional)) continue;
    if (!spec.dims) spec.dims.emplace(1);  // the protocol cannot say "any rank"
    spec.optional = false;
    listed.push_back(describe(spec));
  }
  return listed;
}

Json as_metadata(const TensorSpec& spec) {
  return to_json(spec);
}

Json as_config(TensorSpec spec, bool batched) {
  const std::string_view type = spec.type == DataType::kBytes ? "STRING" : name_of(spec.type);
  if (batched && spec.dims && !spec.dims->empty()) spec.dims->erase(spec.dims->begin());
  return {
      {"name", spec.name}, {"data_type", fmt::format("TYPE_{}", type)}, {"dims", to_json(spec).at("shape")}};
}

Json duration_json(std::uint64_t count, Clock::duration time = {}) {
  return {{"count", count}, {"ns", time / std::chrono::nanoseconds(1)}};
}

// Tensors are not copied on their way in or out. Clients still expect those counts to advance with the
// others.
Json compute_json(std::uint64_t count, Clock::duration time) {
  return {{"compute_input", duration_json(count)},
          {"compute_infer", duration_json(count, time)},
          {"compute_output", duration_json(count)}};
}

Json statistics_json(const ModelSet::Entry& entry) {
  const ModelCounters counters = entry.statistics->read();
  const Tally& succeeded = counters.with(Outcome::kOk);
  Tally failed;
  for (const Tally& tally : std::span(counters.requests).subspan(1))
    failed = {failed.count + tally.count, failed.time + tally.time};
  Json requests{{"success", duration_json(succeeded.count, succeeded.time)},
                {"fail", duration_json(failed.count, failed.time)},
                {"queue", duration_json(succeeded.count, counters.queued)},
                {"cache_hit", duration_json(0)},
                {"cache_miss", duration_json(0)}};
  requests.update(compute_json(succeeded.count, counters.computed));
  Json batches = Json::array();
  for (const auto& [rows, tally] : counters.batches) {
    batches.emplace_back(Json{{"batch_size", rows}}).update(compute_json(tally.count, tally.time));
  }
  return {{"name", entry.name},
          {"version", std::to_string(entry.version.number)},
          {"last_inference", counters.last_success.time_since_epoch() / std::chrono::milliseconds(1)},
          {"inference_count", counters.rows},
          {"execution_count", counters.batch_rows.count()},
          {"inference_stats", requests},
          {"batch_stats", batches}};
}

}  // namespace

std::string server_metadata() {
  return dump({{"name", "sluice"},
               {"version", SLUICE_VERSION},
               {"extensions",
                {"binary_tensor_data", "classification", "model_configuration", "statistics",
                 "model_repository", "system_shared_memory", "sequence", "sequence(string_id)"}}});
}

std::string model_metadata(const Deployment& model, const std::vector<ModelSet::Entry>& versions) {
  Json json{{"name", model.name},
            {"versions", Json::array()},
            {"platform", kPlatform},
            {"inputs", list(model.signature.inputs, true, as_metadata)},
            {"outputs", list(model.signature.outputs, false, as_metadata)}};
  for (const ModelSet::Entry& entry : versions)
    json["versions"].push_back(std::to_string(entry.version.number));
  if (!model.stage_checksum.empty()) json["properties"][kStageChecksumKey] = model.stage_checksum;
  return dump(json);
}

std::string model_config(const Deployment& model) {
  const bool has_batch_axis = model.classes.batch_axis.value_or(model.max_batch() > 0);
  const auto describe = [&](const TensorSpec& spec) { return as_config(spec, has_batch_axis); };
  Json config{{"name", model.name},
              {"platform", kPlatform},
              {"backend", kPlatform},
              {"max_batch_size", has_batch_axis ? model.batching.max_batch : 0},
              {"input", list(model.signature.inputs, true, describe)},
              {"output", list(model.signature.outputs, false, describe)}};
  if (const auto& sequences = model.batching.sequences) {
    config["sequence_batching"]["max_sequence_idle_microseconds"] =
        sequences->timeout / std::chrono::microseconds(1);
  } else if (model.max_batch() > 0) {
    config["dynamic_batching"]["max_queue_delay_microseconds"] =
        model.batching.max_batch_delay / std::chrono::microseconds(1);
  }
  return dump(config);
}

std::string model_statistics(const std::vector<ModelSet::Entry>& entries) {
  Json models = Json::array();
  for (const ModelSet::Entry& entry : entries) models.push_back(statistics_json(entry));
  return dump({{"model_stats", models}});
}

std::string repository_index(const std::vector<ModelSet::Entry>& entries, bool only_ready) {
  Json index = Json::array();
  for (const ModelSet::Entry& entry : entries) {
    const std::optional<std::string> outage = entry.outage();
    if (outage && only_ready) continue;
    index.push_back({{"name", entry.name},
                     {"version", std::to_string(entry.version.number)},
                     {"state", outage ? "UNAVAILABLE" : "READY"},
                     {"reason", outage.value_or("")}});
  }
  return dump(index);
}

std::string region_status(const std::vector<SharedMemory::Region>& regions) {
  Json listed = Json::array();
  for (const auto& region : regions) {
    listed.push_back({{"name", region->name},
                      {"key", region->key},
                      {"offset", region->offset},
                      {"byte_size", region->size}});
  }
  return dump(listed);
}

}  // namespace sluice
