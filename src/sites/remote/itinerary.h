#pragma once

#include "scheduler/flow.h"
#include "sites/remote/balancer.h"

namespace sluice::remote {

// The stages that run on hosts alone, and what each reads of the others. Fixed once the flow runs.
struct LinkedStage {
  struct Edge {
    std::size_t reader = 0;
    std::map<std::size_t, std::size_t> outputs;  // by the reader's input
  };

  std::vector<Balancer*> replicas;                    // none for a stage that may run here
  std::map<std::size_t, std::size_t> request_inputs;  // by input
  std::vector<Edge> edges;
  std::set<std::size_t> read_here;  // outputs for the client, or for a stage that may run here
};

// One call's way over the hosts. When a stage's turn comes, the runs of all stages that follow it are ordered
// too, and each host is told where its outputs go. Every host still answers this process, with the outputs
// that it reads, and any that could not be delivered.
class LinkedCall final : public Itinerary {
 public:
  LinkedCall(const std::vector<LinkedStage>& stages, const Start& start);
  ~LinkedCall() override;
  LinkedCall(const LinkedCall&) = delete;
  LinkedCall& operator=(const LinkedCall&) = delete;

  std::optional<std::size_t> replica_in(std::size_t stage) const override;
  bool should_start_over() const override;

  // Runs the stage of which `balancer` is a replica. False if that has no part in the links of this call.
  bool start(Balancer& balancer, AsyncExecutor::Call& call);

 private:
  // One stage's run.
  struct Leg final : AsyncExecutor::Call {
    void finish(AsyncExecutor::Outcome outcome) override { owner->finish(*this, std::move(outcome)); }

    LinkedCall* owner = nullptr;
    std::size_t stage = 0;
    std::size_t replica = 0;
    std::shared_ptr<Host> host;
    std::shared_ptr<Host::Flight> flight;          // null unless it was ordered
    std::set<std::size_t> awaited;                 // inputs that its host still lacks
    std::vector<const LinkedStage::Edge*> routed;  // in the order of its routes
    AsyncExecutor::Call* call = nullptr;           // once it is the stage's turn
  };

  Leg* take_turn(std::size_t stage, std::size_t replica, AsyncExecutor::Call& call);
  std::size_t best_replica(std::size_t stage) const;
  void order_readers(std::size_t stage) SLUICE_REQUIRES(mutex_);
  bool find_host(Leg& leg, std::size_t replica) const;
  void order(Leg& leg, Host::Order order) SLUICE_REQUIRES(mutex_);
  void finish(Leg& leg, AsyncExecutor::Outcome outcome);

  const std::vector<LinkedStage>& stages_;
  const Start start_;

  mutable Mutex mutex_;
  std::vector<Leg> legs_ SLUICE_GUARDED_BY(mutex_);  // by stage
  bool has_another_way_ SLUICE_GUARDED_BY(mutex_) = false;
  bool has_changed_state_ SLUICE_GUARDED_BY(mutex_) = false;
};

}  // namespace sluice::remote
