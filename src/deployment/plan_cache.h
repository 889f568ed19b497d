#pragma once

#include "partitioner/partition.h"

namespace sluice {

// Plans that were measured, kept on disk so that a restart need not measure again. A fault in the cache costs
// only time: it is reported, and never thrown.
class PlanCache {
 public:
  explicit PlanCache(std::filesystem::path folder) : folder_(std::move(folder)) {}  // empty for none

  // Plans as plan_for_serving does. What `identity` gives must change with the model's files and with the
  // options.
  Plan plan(const Source& source, const PartitionOptions& options,
            const std::function<std::string()>& identity) const;

 private:
  void store(const Source& source, const Plan& plan, const Forecast& forecast,
             const std::filesystem::path& entry) const;

  std::filesystem::path folder_;
};

}  // namespace sluice
