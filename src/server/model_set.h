#pragma once

#include "deployment/deployment.h"
#include "server/servable.h"
#include "server/statistics.h"

namespace sluice {

// The models of one server, by name. Thread-safe.
class ModelSet {
 public:
  struct Entry {
    std::string name;
    std::shared_ptr<const Deployment> model;  // null while it is unloaded
    std::shared_ptr<ModelStatistics> statistics;
    std::uint64_t loads = 0;

    // Why it answers no requests.
    std::optional<std::string> outage() const;

    const Deployment& loaded() const;  // throws kUnavailable
  };

  struct Changes {
    std::vector<Deployment> loaded;
    std::vector<std::string> unloaded;
    std::vector<std::string> removed;
  };

  ModelSet() = default;
  ~ModelSet() { close(); }
  ModelSet(const ModelSet&) = delete;
  ModelSet& operator=(const ModelSet&) = delete;

  // Makes all of the changes at once.
  void apply(Changes changes);

  // An empty version means any. Throws kNotFound.
  Entry find(std::string_view name, std::string_view version) const;

  std::vector<Entry> entries() const;

  const LiveDeployments& alive() const { return alive_; }

  // Removes every model, and waits until they have answered their requests and are gone.
  void close();

 private:
  LiveDeployments alive_;
  mutable Mutex mutex_;
  std::vector<Entry> entries_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice
