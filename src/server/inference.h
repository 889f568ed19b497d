#pragma once

#include "server/infer_request.h"
#include "server/service.h"

namespace sluice {

// One inference request, from when it names its model until its reply is sent, over either transport. It must
// be owned by a shared_ptr. One thread at a time calls it, but any may cancel. Whatever happens, it is
// counted once.
class Inference final : public Request, public std::enable_shared_from_this<Inference> {
 public:
  // Throws if there is no such model, or it is unloaded.
  Inference(Service& service, std::shared_ptr<Client> client, std::string_view model,
            std::string_view version, std::string_view checksum = {});
  ~Inference() override;
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  const Deployment& model() const { return *entry_.model; }
  const InferRequest& request() const { return request_; }
  BufferPool& input_pool() const { return model().runner().input_pool(); }
  ByteBudget::Lease& lease() { return lease_; }

  // Throws if the model would refuse it, so that the transport need not read the rest.
  void require_room() const;

  // Moves it to the deployment that has its sequence, if a reload has replaced that. Call this before its
  // tensors are read. `read_tag` is called only if there is such a deployment.
  void follow_sequence(const Caller& caller, const std::function<SequenceTag()>& read_tag);

  // It came on a stream, so however it fails, its sequence ends.
  void set_streamed(const Caller& caller, SequenceTag tag);

  // The time for which it has waited for another host's outputs is not this one's.
  void restart_clock() { began_ = Clock::now(); }

  // Takes the request, and reads its shared memory. `limit` is the transport's own deadline.
  void prepare(InferRequest request, const Caller& caller, Clock::time_point limit = kNever);

  // Returns whether it is answered already, as a refused or an inline one is.
  bool start();

  // After start: calls `answered` once, on any thread, perhaps before this returns. It must not throw or
  // block.
  void when_answered(std::function<void()> answered);

  void cancel() { model().batcher->cancel(*this); }

  // Once it is answered: the outputs that were asked for, with those in shared memory written. Or it throws.
  std::vector<ReplyOutput> outputs();
  Clock::duration age() const { return Clock::now() - began_; }
  Clock::duration computed() const { return answer_.busy; }

  // Counts it, with the error that its client gets, if any. Without this, it counts as cancelled.
  void settle(std::optional<ErrorCode> error = {});

 private:
  void answer(Answer answer, BatchRows batch) override;
  void notify_if_both_are_set();
  SharedMemory::Region region_for(const SharedRange& range, const Caller& caller) const;

  Service& service_;
  ModelSet::Entry entry_;
  const bool names_a_version_;
  Clock::time_point began_ = Clock::now();
  ByteBudget::Lease lease_;
  std::optional<Client::Served> served_;  // from its start to its answer
  InferRequest request_;
  std::map<std::size_t, SharedMemory::Region> output_regions_;  // by output
  std::function<void()> answered_;
  Answer answer_;
  bool was_applied_ = false;                                       // to its sequence's state
  std::atomic<bool> one_is_set_ = false;                           // of answered_ and answer_
  std::optional<ModelStatistics::Request> record_{std::in_place};  // until it is counted
};

}  // namespace sluice
