#pragma once

#include <map>

#include "base/snapshot.h"
#include "base/work_queue.h"
#include "deployment/request_limits.h"
#include "scheduler/batcher.h"

namespace sluice {
struct LanguageModel;
namespace remote {
class Neighbours;
}

// One of the protocol's versions. A model that lists none has version 1.
struct ModelVersion {
  std::uint64_t number = 1;
  bool is_listed = false;
  bool is_highest = true;  // of those that were loaded with it
};

// How the classification extension reads a model's outputs.
struct Classes {
  std::map<std::string, std::vector<std::string>> labels;  // by output, and then by index
  std::optional<bool> batch_axis;  // whether the first axis is one; by default a guess
};

// One loading of a model, as it takes requests in the daemon, the library or a command. A request holds it
// from its first byte to its last, so it never meets another.
struct Deployment {
  std::string name;
  ModelVersion version;
  Signature signature;
  std::unique_ptr<Batcher> batcher;
  std::shared_ptr<LanguageModel> language;  // if it is one, only that may use the batcher
  Batcher::Options batching;
  std::optional<Clock::duration> timeout;  // for requests that give no shorter one
  RequestLimits limits;
  Classes classes;
  std::string plan;                                // why it is arranged and batched as it is
  std::vector<std::string> sites;                  // by stage
  std::string stage_checksum;                      // if it can be a stage of another host's pipeline
  std::shared_ptr<remote::Neighbours> neighbours;  // if its files name hosts that read it
  FileChecksums files;  // its sources, so that a reload can tell whether they have changed

  Runner& runner() const { return batcher->runner(); }

  // Its largest batch, or 0 if it is not batched.
  std::size_t max_batch() const { return batching.max_batch > 1 ? batching.max_batch : 0; }
};

using Deployments = std::vector<std::shared_ptr<const Deployment>>;

// The deployment that a request goes to. An open sequence stays on the one where it began, which it keeps
// alive.
std::shared_ptr<const Deployment> route(SequenceTag& tag, std::shared_ptr<const Deployment> current,
                                        const Deployments& replaced);

// Owns deployments, so that swapping one for another is only assigning a pointer. The one that was replaced
// answers the requests that hold it, and is then destroyed on a thread of this object's. Thread-safe.
class LiveDeployments {
 public:
  LiveDeployments() = default;
  ~LiveDeployments() { wait_until_all_are_gone(); }
  LiveDeployments(const LiveDeployments&) = delete;
  LiveDeployments& operator=(const LiveDeployments&) = delete;

  std::shared_ptr<const Deployment> adopt(Deployment deployment);

  // Also visits those that have been replaced and are still held.
  void for_each(const std::function<void(const Deployment&)>& visit) const;

  // Those of this name that run sequences, and are still held.
  Deployments with_sequences(std::string_view name) const;

  // It closes their sequences first.
  void wait_until_all_are_gone();

 private:
  void destroy(const Deployment* deployment);

  mutable Mutex mutex_;
  Condition one_has_gone_;
  std::map<const Deployment*, std::weak_ptr<const Deployment>> held_ SLUICE_GUARDED_BY(mutex_);
  std::size_t alive_ SLUICE_GUARDED_BY(mutex_) = 0;  // held, or still answering their last requests
  std::atomic<bool> has_seen_sequences_ = false;

  WorkQueue janitor_{"unload"};  // the last holder may be one of the deployment's own threads
};

}  // namespace sluice
