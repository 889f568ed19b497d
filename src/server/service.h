#pragma once

#include "server/access.h"
#include "server/byte_budget.h"
#include "server/model_set.h"
#include "server/options.h"
#include "server/shared_memory.h"

namespace sluice {

// Anything that a client can ask for, as either transport reads it.
struct Operation {
  enum class Kind : std::uint8_t {
    kLive,
    kReady,
    kModelReady,
    kInfer,
    kServerMetadata,
    kModelMetadata,
    kModelConfig,
    kStatistics,
    kIndex,
    kLoad,
    kUnload,
    kRegionStatus,
    kRegisterRegion,
    kUnregisterRegion,
    kCudaRegionStatus,
    kRegisterCudaRegion,
    kUnregisterCudaRegion,
    kMetrics,
    kStatus,
    kReload,
    kPage,
    kReport,
    kTrace,
    kMeasure,
    kCompletion,
    kChat,
    kLanguageModels,
  };

  Kind kind = Kind::kLive;
  std::string name;       // of a model or a region; where it is optional, empty means all
  std::string version;    // empty means the highest, or all
  std::string arguments;  // the HTTP body's JSON, if any
  std::string checksum;   // of the files that another Sluice expects the model to have
  Caller caller;          // valid only while `perform` is called
};

// The most that a request other than for inference may carry.
inline constexpr std::size_t kLargestOperation = std::size_t{64} << 10U;

// The result of an operation: JSON, but Prometheus's text for kMetrics and HTML for kPage.
struct Reply {
  std::string body;
  std::optional<Error> error;
  bool denies = false;  // a readiness probe says no
};

using ReplyHandler = std::function<void(Reply)>;

// What changes the set of models. Each call returns at once, and `done` follows on another thread.
class Repository {
 public:
  virtual ~Repository() = default;
  virtual void load(const std::string& model, ReplyHandler done) = 0;
  virtual void unload(const std::string& model, ReplyHandler done) = 0;
  virtual void reload(ReplyHandler done) = 0;
  virtual void measure(ReplyHandler done) = 0;  // this host's speed and memory, for a planner
};

// The protocol, apart from its transports and from inference itself: see Inference. Thread-safe.
class Service {
 public:
  Service(const ServerLimits& limits, Repository& repository);

  const ServerLimits& limits() const { return limits_; }
  ModelSet& models() { return models_; }
  ByteBudget& budget() { return budget_; }
  ByteBudget& arrivals() { return arrivals_; }  // for gRPC's messages, until they are whole
  WorkQueue& bulk_work() {
    return bulk_work_;
  }  // for what would keep a network thread from its other clients
  const SharedMemory& shared_memory() const { return shared_memory_; }

  std::shared_ptr<const Access> access() const;
  void set_access(Access access);

  // Throws unless the caller may ask for this. Anyone may probe the server's health, and have the page.
  void authorize(Operation::Kind kind, const Caller& caller);

  // Performs anything but inference and completions, once it is authorized. Calls `done` once, now or later
  // on another thread.
  void perform(const Operation& operation, const ReplyHandler& done);

  // Names a loaded model that answers no requests, and says why.
  std::optional<std::string> outage() const;

  void begin_stopping() { stopping_.store(true); }
  bool stopping() const { return stopping_.load(); }

  // Callers that were turned away before they named a model.
  std::atomic<std::uint64_t> refused_connections = 0;
  std::atomic<std::uint64_t> denied_requests = 0;

 private:
  std::vector<ModelSet::Entry> entries_for(const Operation& operation) const;
  Reply liveness() const;
  Reply answer(const Operation& operation);

  const ServerLimits limits_;
  Repository& repository_;
  const Clock::time_point began_ = Clock::now();
  std::atomic<bool> stopping_ = false;
  mutable Mutex access_mutex_;
  std::shared_ptr<const Access> access_ SLUICE_GUARDED_BY(access_mutex_) = std::make_shared<const Access>();
  ByteBudget budget_;
  ByteBudget arrivals_;
  WorkQueue bulk_work_;
  SharedMemory shared_memory_;
  ModelSet models_{budget_};  // last, so that its requests end while the rest is alive
};

}  // namespace sluice
