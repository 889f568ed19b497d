#pragma once

#include "daemon/config.h"
#include "daemon/core_shares.h"
#include "daemon/plan_cache.h"
#include "server/served_model.h"

namespace sluice {

using FileChecksums = std::map<std::filesystem::path, std::string>;

// Whether every file still has its checksum.
bool unchanged(const FileChecksums& files);

// Takes one model from its files to its first request. Errors name its place in the daemon file.
class ModelLoader {
 public:
  explicit ModelLoader(ModelConfig config);  // reads the files

  const ModelConfig& config() const { return config_; }
  const FileChecksums& files() const { return files_; }

  // The cores that its owner chose for it, in the daemon file or its own pipeline file.
  CpuList chosen_cores() const;

  // Whether Sluice is to place some or all of it. A bundle's devices suit it alone on a machine, so they do
  // not count.
  bool needs_cores() const;
  void give_cores(const CpuList& cpus);

  // Plans, loads and warms it up. Without a cache, it does not choose among arrangements.
  ServedModel start(const PlanCache* cache) const;

 private:
  template <typename Step>
  auto located(const Step& step) const;

  ModelConfig config_;
  FileChecksums files_;
  Source source_;
};

}  // namespace sluice
