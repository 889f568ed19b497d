#pragma once

#include <deque>
#include <mutex>

#include "base/checksum.h"
#include "server/grpc/orders.h"
#include "server/grpc/server_call.h"

namespace sluice {

// The open links of one server, by their secrets. Thread-safe.
class LinkDirectory {
 public:
  const std::string& host() const { return host_; }
  std::string add(const std::shared_ptr<Orders>& orders);
  void remove(const std::string& secret);
  std::shared_ptr<Orders> find(const std::string& secret) const;

 private:
  const std::string host_ = random_id();
  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<Orders>> by_secret_ SLUICE_GUARDED_BY(mutex_);
};

// The host's end of a link, from a front or from another host. Results go out in any order.
class LinkCall final : public ServerCall, public std::enable_shared_from_this<LinkCall> {
 public:
  LinkCall(grpc::GenericCallbackServerContext& context, std::shared_ptr<GrpcPeer> peer, Service& service,
           LinkDirectory& directory, std::function<void(ServerCall&)> on_done);

  void begin() override;
  void begin_draining() override;
  void cancel_if_stalled_since(Clock::time_point time) override;
  Clock::time_point reading_since() override;
  bool end_if_idle(const Error& why) override;

 private:
  struct Outgoing {
    grpc::ByteBuffer bytes;
    std::shared_ptr<Inference> inference;  // holds its share of the budget until it is sent
  };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  void take(grpc::ByteBuffer& bytes);
  void answer_probe(const wire::FrameHeader& header);
  std::optional<Error> refusal();
  void send(std::uint64_t id, Frame frame, std::shared_ptr<Inference> inference = {});
  void advance();
  void finish(const grpc::Status& status);

  Service& service_;
  LinkDirectory& directory_;
  std::shared_ptr<Orders> orders_;  // fixed by `begin`
  std::string secret_;

  std::recursive_mutex mutex_;  // recursive, as gRPC may call back inside TryCancel
  grpc::ByteBuffer incoming_;
  std::deque<Outgoing> outgoing_;
  std::size_t unanswered_ = 0;  // frames that want a result
  std::optional<Clock::time_point> reading_since_;
  std::optional<Clock::time_point> writing_since_;
  std::optional<grpc::Status> ending_;  // what it ends with, once no write is under way
  bool draining_ = false;
  bool finished_ = false;
};

}  // namespace sluice
