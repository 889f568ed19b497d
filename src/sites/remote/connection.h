#pragma once

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "protocol/messages.h"
#include "sites/remote/remote.h"

namespace sluice::remote {

// A gRPC channel that shares its socket with no other, so that a new one starts afresh. Thread-safe.
class Connection {
 public:
  Connection(const Device::Address& address, const RemoteOptions& options);

  // One call, from its start until it leaves its queue.
  struct Exchange {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  // Starts a call, whose tag in `queue` is the address of `exchange`.
  void start(Exchange& exchange, std::string_view method, const grpc::ByteBuffer& request,
             Clock::time_point deadline, grpc::CompletionQueue& queue);

  // Asks about a model, and waits for up to the time-out. Throws the status as an Error.
  void ask(std::string_view method, const std::string& model, google::protobuf::Message& reply);

 private:
  grpc::GenericStub stub_;
  std::string authorization_;
  Clock::duration timeout_;
};

Error error_of(const grpc::Status& status);

// Throws if the bytes are no such message.
void parse_reply(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

}  // namespace sluice::remote
