#pragma once

#include "daemon/config.h"
#include "deployment/isolated_model.h"
#include "server/model_set.h"

namespace sluice {

// Keeps a ModelSet as the daemon file says. A change is made whole or not at all. One thread at a time calls
// it.
class ModelManager {
 public:
  // Names of models.
  struct Report {
    std::vector<std::string> loaded;
    std::vector<std::string> removed;
    std::vector<std::string> unchanged;
  };

  // `cache` is the folder of a PlanCache.
  ModelManager(ModelSet& models, std::filesystem::path cache) : models_(models), cache_(std::move(cache)) {}

  // Loads the models whose settings or files are new, and removes those that are not listed.
  Report apply(const std::vector<ServedModel>& configs);

  // Loads one model, changed or not, and leaves the others.
  void load(const std::vector<ServedModel>& configs, const std::string& name);

  // The model stays unloaded until it is loaded, or its settings or files change.
  void unload(const std::string& name);

 private:
  struct Record {
    std::string settings;
    FileChecksums files;
    CpuList cpus;
    bool placed_by_hand = false;
  };
  using Records = std::map<std::string, Record>;

  void load_beside(Records kept, const std::vector<ServedModel>& configs, std::vector<std::string> removed);
  static void warn_of_shared_cores(const std::string& name, const Record& record, const Records& others);

  ModelSet& models_;
  const std::filesystem::path cache_;
  Records records_;
};

// Opens a model in a worker, and checks that the protocol can carry it.
std::unique_ptr<IsolatedModel> open_for_serving(ModelConfig config);

}  // namespace sluice
