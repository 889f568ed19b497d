#pragma once

#include "deployment/deployment.h"
#include "server/byte_budget.h"
#include "server/servable.h"
#include "server/statistics.h"

namespace sluice {

// The models of one server, by name and version. Thread-safe.
class ModelSet {
 public:
  struct Entry {
    std::string name;
    ModelVersion version;
    std::shared_ptr<const Deployment> model;  // null while it is unloaded
    std::shared_ptr<ModelStatistics> statistics;
    std::shared_ptr<ByteBudget::Share> share;
    std::uint64_t loads = 0;
    bool is_default = false;  // the highest of its model's versions

    // Its name, with its version if its model lists versions.
    std::string title() const;

    // Why it answers no requests.
    std::optional<std::string> outage() const;

    const Deployment& loaded() const;  // throws kUnavailable
  };

  struct Changes {
    std::vector<Deployment> loaded;  // they take the place of all of their models' versions
    std::vector<std::string> unloaded;
    std::vector<std::string> removed;
  };

  explicit ModelSet(ByteBudget& budget) : budget_(budget) {}
  ~ModelSet() { close(); }
  ModelSet(const ModelSet&) = delete;
  ModelSet& operator=(const ModelSet&) = delete;

  // Makes all of the changes at once.
  void apply(Changes changes);

  // An empty version means the highest. Throws kNotFound. A front names the checksum of the stage that it
  // expects, and goes on getting that one after a reload, until it has reloaded too.
  Entry find(std::string_view name, std::string_view version, std::string_view checksum = {}) const;

  // The deployments that a reload has replaced, and that open sequences may still be on: those of the entry's
  // version, or those that were the default.
  Deployments replaced(const Entry& entry, bool by_default) const;

  // Lets go of the deployments for which no front has asked lately.
  void release_unwanted();

  std::vector<Entry> entries() const;
  std::vector<Entry> versions_of(std::string_view name) const;  // ascending; throws kNotFound
  std::vector<std::string> names() const;

  const LiveDeployments& alive() const { return alive_; }

  // Removes every model, and waits until they have answered their requests and are gone.
  void close();

 private:
  struct Wanted {
    std::shared_ptr<const Deployment> model;
    Clock::time_point when;
  };

  const Entry& entry_for(std::string_view name, std::string_view version) const SLUICE_REQUIRES(mutex_);
  void put(std::shared_ptr<const Deployment> model) SLUICE_REQUIRES(mutex_);

  ByteBudget& budget_;
  LiveDeployments alive_;
  mutable Mutex mutex_;
  std::vector<Entry> entries_ SLUICE_GUARDED_BY(mutex_);
  mutable std::vector<Wanted> wanted_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice
