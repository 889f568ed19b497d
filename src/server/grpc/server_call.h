#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include "server/access.h"
#include "server/grpc/peer.h"

namespace sluice {

// What the server knows of an RPC or a link. Any thread may call it.
class ServerCall : public grpc::ServerGenericBidiReactor {
 public:
  // The owner keeps the call until `on_done`.
  ServerCall(grpc::GenericCallbackServerContext& context, std::shared_ptr<GrpcPeer> peer,
             std::function<void(ServerCall&)> on_done);

  virtual void begin() = 0;

  // Makes a streaming call end once its requests are answered.
  virtual void begin_draining() = 0;

  // Cancels the call if its client has kept it waiting since before `time`.
  virtual void cancel_if_stalled_since(Clock::time_point time) = 0;

  // Since when it has waited for a message. kNever if it does not.
  virtual Clock::time_point reading_since() = 0;

  // Ends the call if it waits for a message, and has no request to answer. Returns whether it did.
  virtual bool end_if_idle(const Error& why) = 0;

  GrpcPeer& peer() const { return *peer_; }
  const Caller& caller() const { return caller_; }

 protected:
  grpc::GenericCallbackServerContext& context() const { return context_; }  // valid until OnDone
  std::string metadata(const char* key) const;
  void tell_owner_it_is_done() { on_done_(*this); }

 private:
  grpc::GenericCallbackServerContext& context_;
  const std::function<void(ServerCall&)> on_done_;
  const std::shared_ptr<GrpcPeer> peer_;
  const std::string authorization_;
  const Caller caller_;
};

grpc::Status status_for(const Error& error);

}  // namespace sluice
