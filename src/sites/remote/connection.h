#pragma once

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "platform/socket.h"
#include "protocol/messages.h"
#include "sites/remote/remote.h"

namespace sluice::remote {

// A gRPC channel that shares its socket with no other, so that a new one starts afresh. Thread-safe.
class Connection {
 public:
  // `address` is one of those that `named` has. `checksum` is that of the files that are expected there.
  Connection(const Device::Address& named, const SocketAddress& address, const RemoteOptions& options,
             std::string checksum = {});

  bool is_up() const { return channel_->GetState(false) == GRPC_CHANNEL_READY; }
  Clock::duration timeout() const { return timeout_; }

  // Like error_of, but says if the token was held back.
  Error explain(const grpc::Status& status) const;

  // One call, from its start until it leaves its queue.
  struct Exchange {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  void start(Exchange& exchange, std::string_view method, const grpc::ByteBuffer& request,
             Clock::time_point deadline, grpc::CompletionQueue& queue, void* tag);

  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> prepare_link(grpc::ClientContext& context,
                                                                     grpc::CompletionQueue& queue);

  // Asks about a model, and waits for up to the time-out. Throws the status as an Error.
  void ask(std::string_view method, const std::string& model, google::protobuf::Message& reply);

 private:
  std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStub stub_;
  bool holds_token_back_;
  std::string checksum_;
  std::string authorization_;
  Clock::duration timeout_;
};

// The device's name, and which of its addresses is meant.
std::string name_at(const Device& device, const SocketAddress& address);

Error error_of(const grpc::Status& status);
Error silence_of(Clock::duration timeout);

// Throws if the bytes are no such message.
void parse_reply(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

}  // namespace sluice::remote
