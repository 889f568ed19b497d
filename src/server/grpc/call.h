#pragma once

#include <mutex>

#include "base/work_queue.h"
#include "server/grpc/methods.h"
#include "server/grpc/server_call.h"
#include "server/inference.h"

namespace sluice {

// One RPC. A unary one is a stream of one request, whose error ends the call. Replies keep the requests'
// order. gRPC's threads, the reply threads and the server all call it, so one mutex guards its state.
class GrpcCall final : public ServerCall, public std::enable_shared_from_this<GrpcCall> {
 public:
  // `replies` encodes and sends answers, to spare stage threads.
  GrpcCall(grpc::GenericCallbackServerContext& context, std::shared_ptr<GrpcPeer> peer, Service& service,
           WorkQueue& replies, std::function<void(ServerCall&)> on_done);

  void begin() override;
  void begin_draining() override;
  void cancel_if_stalled_since(Clock::time_point time) override;
  Clock::time_point reading_since() override;
  bool end_if_idle(const Error& why) override;

 private:
  struct Slot {
    std::string id;
    std::shared_ptr<Inference> inference;    // holds the reply's share of the budget until it is sent
    std::optional<ByteBudget::Lease> lease;  // or this does, for a stream's other replies
    bool ready = false;
    grpc::ByteBuffer message;
    std::optional<Error> error;
  };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  void perform(const grpc::ByteBuffer& request, const std::shared_ptr<Slot>& slot);
  void infer(grpc::ByteBuffer& request, const std::shared_ptr<Slot>& slot);
  void reply(Slot& slot);
  template <typename Encode>
  void complete(Slot& slot, const Encode& encode);
  void advance();
  void finish(const grpc::Status& status);

  Service& service_;
  WorkQueue& replies_;
  const Method* const method_;
  const std::string checksum_;
  const Clock::time_point deadline_;

  std::recursive_mutex mutex_;  // recursive, as gRPC may call back inside TryCancel
  std::deque<std::shared_ptr<Slot>> slots_;
  grpc::ByteBuffer incoming_;
  std::optional<Clock::time_point> reading_since_;
  std::optional<Clock::time_point> writing_since_;
  bool reads_no_more_ = false;
  bool has_uncounted_reply_ =
      false;  // the budget had no room, so nothing is read until all replies have gone
  bool draining_ = false;
  bool has_sequences_ = false;
  bool has_lost_a_step_ = false;  // or may have, and later ones must not run without it
  bool broken_ = false;
  bool finished_ = false;
  bool done_ = false;
};

}  // namespace sluice
