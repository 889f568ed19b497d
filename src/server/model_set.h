#pragma once

#include <set>

#include "core/work_queue.h"
#include "server/served_model.h"
#include "server/statistics.h"

namespace sluice {

// The models of one server, by name. Thread-safe.
class ModelSet {
 public:
  struct Entry {
    std::string name;
    std::shared_ptr<const ServedModel> model;  // null while it is unloaded
    std::shared_ptr<ModelStatistics> statistics;
    std::uint64_t loads = 0;

    // Why it takes no requests, or may never answer them.
    std::optional<std::string> trouble() const;

    const ServedModel& loaded() const;  // throws kUnavailable
  };

  struct Changes {
    std::vector<ServedModel> loaded;
    std::vector<std::string> unloaded;
    std::vector<std::string> removed;
  };

  ModelSet() = default;
  ~ModelSet() { close(); }
  ModelSet(const ModelSet&) = delete;
  ModelSet& operator=(const ModelSet&) = delete;

  // All at once. A model that goes answers the requests that hold it, and is then destroyed on another
  // thread.
  void apply(Changes changes);

  // An empty version means any. Throws kNotFound.
  Entry find(std::string_view name, std::string_view version) const;

  std::vector<Entry> entries() const;

  // Calls `visit` on every model, also on those that are on their way out.
  void for_each_alive(const std::function<void(const ServedModel&)>& visit) const;

  // Removes every model, and waits until they have answered their requests and are gone.
  void close();

 private:
  std::shared_ptr<const ServedModel> adopt(ServedModel model);
  void destroy(const ServedModel* model);

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;

  mutable std::mutex alive_mutex_;
  std::condition_variable all_gone_;
  std::set<const ServedModel*> alive_;

  WorkQueue janitor_{"unload"};  // the last holder may be one of the model's own threads
};

}  // namespace sluice
