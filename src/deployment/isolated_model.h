#pragma once

#include "deployment/core_shares.h"
#include "deployment/deployment.h"
#include "deployment/model_config.h"

namespace sluice {

namespace worker {
class Process;
}

// The daemon's way from a model's files to a Deployment. Workers open, plan and run it, so nothing in the
// files can end this process. Errors name the model's place in the daemon file.
class IsolatedModel {
 public:
  explicit IsolatedModel(ModelConfig config);  // takes the snapshot
  ~IsolatedModel();
  IsolatedModel(const IsolatedModel&) = delete;
  IsolatedModel& operator=(const IsolatedModel&) = delete;

  const Signature& signature() const { return signature_; }
  const CoreNeeds& core_needs() const { return needs_; }

  // Call this once. `cores` is empty if the machine is its own. `cache` is the folder of a PlanCache; without
  // one, it does not choose among arrangements.
  Deployment deploy(const CpuList& cores, const std::optional<std::filesystem::path>& cache);

 private:
  void open();
  std::string plan(const CpuList& cores, const std::optional<std::filesystem::path>& cache);

  ModelConfig config_;
  std::shared_ptr<const ScratchDir> folder_ =
      std::make_shared<const ScratchDir>(ScratchDir::temporary_folder());
  std::unique_ptr<worker::Process> planner_;
  Signature signature_;
  CoreNeeds needs_;
};

// As `describe_this_host`, in a worker.
std::string measure_this_host();

// Calls `step`, and puts the model's place in its daemon file before any error.
template <typename Step>
auto located(const ModelConfig& config, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    if (config.where) fail_at(*config.where, "{}", error.what());  // in a file, nothing is wrong usage
    throw;
  }
}

}  // namespace sluice
