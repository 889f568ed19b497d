#pragma once

#include "partitioner/partition.h"

namespace sluice {

// Plans that were measured, kept on disk so that a restart need not measure again. A fault in the cache costs
// only time: it is reported, and never thrown.
class PlanCache {
 public:
  // An empty folder means none. `model` is the name that the plans are for.
  explicit PlanCache(std::filesystem::path folder, std::string model = {})
      : folder_(std::move(folder)), model_(std::move(model)) {}

  // Plans as plan_for_serving does. What `identity` gives must change with the model's files and with the
  // options.
  Plan plan(const Source& source, const PartitionOptions& options,
            const std::function<std::string()>& identity) const;

  // The planned pipeline, with its stage as the engine has optimised it for this machine, if that helps. It
  // is for running, never for a bundle. The optimised stage is kept too, and has the checksum of the one that
  // it stands for.
  Pipeline optimized(Pipeline planned, const Source& source, const PartitionOptions& options,
                     const std::function<std::string()>& identity) const;

 private:
  void write_entry(const std::filesystem::path& entry, Json json, const Source& source,
                   const Pipeline* bundle) const;
  void store(const Source& source, const Plan& plan, const Forecast& forecast,
             const std::filesystem::path& entry) const;

  std::filesystem::path folder_;
  std::string model_;
};

}  // namespace sluice
