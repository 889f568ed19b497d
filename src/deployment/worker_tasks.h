#pragma once

#include <variant>

#include "deployment/opened_model.h"
#include "deployment/warm_up.h"
#include "sites/worker/serialize.h"

// What the daemon has workers do. One opens and plans a model, and saves the plan. Others then serve it.
namespace sluice {

// A plan as plain data. Its stages have no models: those are in files that only Sluice writes to.
struct SavedPlan {
  Plan plan;
  std::vector<StageFiles> stage_files;  // empty for a remote stage
  std::vector<Signature> signatures;    // by stage
  std::string sample;  // encoded SampleHints: a worker may make no tensor before its CallServer
  FileChecksums sources;
  std::string checksum;  // of the source, if that is one stage
  std::vector<Device> next_hosts;
};

template <typename Archive>
void serialize(Archive& /*archive*/, ModelPtr& /*which a SavedPlan has as files*/) {}

template <typename Archive>
void serialize(Archive& /*archive*/, StoredSample& /*which a SavedPlan has among its hints*/) {}

// The worker replies with the model's Opened, waits for a PlanOrder, and replies with a SavedPlan.
struct OpenTask {
  ModelConfig config;
  std::filesystem::path folder;  // for the stages' files
};

struct Opened {
  CoreNeeds needs;
  Signature signature;
};

struct PlanOrder {
  CpuList cores;  // empty if the machine is its own
  std::optional<std::filesystem::path>
      cache;  // as in PlanCache; without one, it does not choose among arrangements
};

// The worker replies with a worker::Ready, whose details are an encoded Readiness.
struct ServeTask {
  ModelConfig config;
  SavedPlan saved;
  std::optional<Readiness> known;
};

// The worker replies as `describe_this_host` does.
struct MeasureTask {};

using WorkerTask = std::variant<OpenTask, ServeTask, MeasureTask>;

SavedPlan save_plan(const OpenedModel& model, Plan plan, const std::filesystem::path& folder);

// Gives the stages their models.
Plan restore(const SavedPlan& saved);

}  // namespace sluice
