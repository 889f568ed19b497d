#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

#include "base/text.h"
#include "server/status.h"

namespace sluice {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

Labels with_label(Labels labels, std::string name, std::string_view value) {
  labels.push_back({std::move(name), std::string(value)});
  return labels;
}

class Families {
 public:
  void counter(const char* name, const char* help, const Labels& labels, auto value) {
    add(name, help, prometheus::MetricType::Counter, labels).counter.value = static_cast<double>(value);
  }

  void gauge(const char* name, const char* help, const Labels& labels, auto value) {
    add(name, help, prometheus::MetricType::Gauge, labels).gauge.value = static_cast<double>(value);
  }

  template <const auto& Bounds>
  void histogram(const char* name, const char* help, const Labels& labels, const Histogram<Bounds>& values) {
    auto& out = add(name, help, prometheus::MetricType::Histogram, labels).histogram;
    out.sample_sum = values.sum;
    for (std::size_t i = 0; i < values.counts.size(); ++i) {
      out.sample_count += values.counts[i];
      out.bucket.push_back(
          {out.sample_count, i < Bounds.size() ? Bounds[i] : std::numeric_limits<double>::infinity()});
    }
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& add(const char* name, const char* help, prometheus::MetricType type,
                                const Labels& labels) {
    const std::size_t index = index_of(families_, name).value_or(families_.size());
    if (index == families_.size()) families_.push_back({name, help, type});
    return families_[index].metric.emplace_back(prometheus::ClientMetric{.label = labels});
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_stage_metrics(Families& out, const Labels& labels, const StageCounters& stage) {
  out.gauge("sluice_stage_replicas", "Replicas of the stage.", labels, stage.devices.size());
  out.gauge("sluice_stage_replicas_lost", "Those of them on hosts that do not serve just now.", labels,
            stage.lost_devices.size());
  out.gauge("sluice_stage_queue_depth", "Batches that wait for a replica.", labels, stage.queue_depth);
  out.histogram("sluice_stage_duration_seconds", "The time of one run.", labels, stage.run_seconds);
  out.counter("sluice_stage_queue_seconds_total", "Time that batches waited for a replica.", labels,
              seconds_of(stage.queued));
  out.counter("sluice_stage_busy_seconds_total", "Time that replicas ran.", labels, seconds_of(stage.busy));
  out.counter("sluice_stage_starved_seconds_total",
              "Time that replicas waited for earlier stages or for requests.", labels,
              seconds_of(stage.starved));
  out.counter("sluice_stage_blocked_seconds_total", "Time that replicas waited for later stages.", labels,
              seconds_of(stage.blocked));
}

void add_generation_metrics(Families& out, const Labels& labels, const GenerationCounters& counters) {
  out.histogram("sluice_time_to_first_token_seconds", "From a request's header to its first token.", labels,
                counters.first_token_seconds);
  out.histogram("sluice_time_between_tokens_seconds", "From one token of a sequence to the next.", labels,
                counters.between_tokens_seconds);
  out.counter("sluice_prompt_tokens_total", "Tokens that were read into caches.", labels,
              counters.prompt_tokens);
  out.counter("sluice_generated_tokens_total", "Tokens that were generated.", labels,
              counters.generated_tokens);
  out.counter("sluice_cache_rebuilds_total", "Times that a sequence's cache was lost or made way.", labels,
              counters.rebuilds);
  out.gauge("sluice_cache_bytes", "The caches in all stages.", labels, counters.cache_bytes);
  out.gauge("sluice_cache_limit_bytes", "The most that they may take.", labels, counters.max_cache_bytes);
}

void add_model_metrics(Families& out, const ServerStatus::Model& model) {
  Labels labels{{"model", model.entry.name}};
  if (model.entry.version.is_listed)
    labels = with_label(labels, "version", std::to_string(model.entry.version.number));
  const ModelCounters& counters = model.counters;
  out.gauge("sluice_model_ready", "Whether the model is loaded and has its worker and hosts.", labels,
            !model.outage);
  out.counter("sluice_model_loads_total", "Times that the model was loaded.", labels, model.entry.loads);
  out.gauge("sluice_sequences", "Open sequences.", labels, model.sequences.count);
  out.gauge("sluice_state_bytes", "Their states on this host and its GPUs.", labels, model.sequences.bytes);
  out.counter("sluice_worker_restarts_total",
              "Times that the model's worker ended since the model was loaded.", labels,
              model.worker.restarts);
  out.gauge("sluice_worker_resident_memory_bytes", "Resident memory of the model's worker.", labels,
            model.worker_memory_bytes);
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i) {
    out.counter("sluice_requests_total", "Inference requests, by how they ended.",
                with_label(labels, "outcome", kOutcomeNames[i]), counters.requests[i].count);
  }
  out.gauge("sluice_queue_depth", "Requests that wait for the stages.", labels, model.waiting);
  out.histogram("sluice_request_duration_seconds", "From a request's header to its answer.", labels,
                counters.latency_seconds);
  out.histogram("sluice_request_queue_seconds", "The part of that time in no stage.", labels,
                counters.queue_seconds);
  out.histogram("sluice_batch_size", "Rows in each batch.", labels, counters.batch_rows);
  if (model.generation) add_generation_metrics(out, labels, *model.generation);
  for (const StageCounters& stage : model.stages)
    add_stage_metrics(out, with_label(labels, "stage", stage.name), stage);
}

// The series that dashboards and autoscalers made for Triton use.
void add_triton_metrics(Families& out, const ServerStatus::Model& model) {
  const Labels labels{{"model", model.entry.name}, {"version", std::to_string(model.entry.version.number)}};
  const ModelCounters& counters = model.counters;
  const auto count = [&](Outcome outcome) { return counters.with(outcome).count; };
  const auto microseconds = [](Clock::duration time) { return time / std::chrono::microseconds(1); };
  out.counter("nv_inference_request_success", "Requests that succeeded.", labels, count(Outcome::kOk));
  for (const auto& [reason, failures] :
       {std::pair{"REJECTED", count(Outcome::kRefused) + count(Outcome::kExpired)},
        {"CANCELED", count(Outcome::kCancelled)},
        {"BACKEND", count(Outcome::kFailed)},
        {"OTHER", count(Outcome::kInvalid)}}) {
    out.counter("nv_inference_request_failure", "Requests that failed.", with_label(labels, "reason", reason),
                failures);
  }
  out.counter("nv_inference_count", "Rows that were answered.", labels, counters.rows);
  out.counter("nv_inference_exec_count", "Batches that ran.", labels, counters.batch_rows.count());
  out.counter("nv_inference_request_duration_us", "Time of requests.", labels,
              microseconds(counters.with(Outcome::kOk).time));
  out.counter("nv_inference_queue_duration_us", "Time of requests in no stage.", labels,
              microseconds(counters.queued));
  out.counter("nv_inference_compute_infer_duration_us", "Time of requests in stages.", labels,
              microseconds(counters.computed));
  out.gauge("nv_inference_pending_request_count", "Requests that wait for the stages.", labels,
            model.waiting);
}

}  // namespace

std::string format_metrics(const ServerStatus& status) {
  Families out;
  const ServerStatus::Server& server = status.server;
  out.gauge("sluice_ready", "Whether the daemon is ready.", {{"version", SLUICE_VERSION}}, !server.outage);
  out.gauge("sluice_bytes_in_flight", "Bytes that requests and replies hold.", {}, server.bytes_in_flight);
  out.counter("sluice_refused_connections_total", "Connections over the limit.", {},
              server.refused_connections);
  out.counter("sluice_denied_requests_total", "Requests without a token or a privilege.", {},
              server.denied_requests);
  out.gauge("process_resident_memory_bytes", "Resident memory of the daemon and its workers.", {},
            server.memory_bytes);
  for (const ServerStatus::Model& model : status.models) {
    add_model_metrics(out, model);
    add_triton_metrics(out, model);
  }
  return out.text();
}

}  // namespace sluice
