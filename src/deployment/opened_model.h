#pragma once

#include "deployment/core_shares.h"
#include "deployment/model_config.h"
#include "deployment/plan_cache.h"

namespace sluice {

// Why a daemon would run this source inline, on the thread that reads each request. Nothing if it would not.
// That is for a pipeline that nobody has placed, whose engines vouch for it, and whose worst case is within
// the budget.
std::optional<std::string> reason_to_run_inline(const Source& source, const ModelConfig& config);

// One snapshot of a model's files, on its way to a plan. Everything here runs in the calling process.
class OpenedModel {
 public:
  explicit OpenedModel(const ModelConfig& config);
  OpenedModel(ModelConfig config, Source source);

  const ModelConfig& config() const { return config_; }  // with its sample read
  const Source& source() const { return source_; }

  CoreNeeds core_needs() const;

  // Its share of a machine that has other models too.
  void give_cores(const CpuList& cpus);

  // Without a cache, it does not choose among arrangements.
  Plan plan(const PlanCache* cache = nullptr) const;

  // As in PlanCache.
  Pipeline optimized(Pipeline planned, const PlanCache& cache) const;

 private:
  std::string identity() const;
  Plan place(const PlanCache* cache) const;

  ModelConfig config_;
  Source source_;
  std::optional<std::string> inline_reason_;
};

}  // namespace sluice
