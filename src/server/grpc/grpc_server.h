#pragma once

#include "server/listener.h"
#include "server/service.h"

namespace sluice {

// The Open Inference Protocol and the standard health service over gRPC. One thread calls these methods.
class GrpcServer {
 public:
  // It looks for new contents in the TLS files every few seconds.
  GrpcServer(Service& service, const std::optional<TlsFiles>& tls);
  ~GrpcServer();
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;

  // The listener must stop before this does.
  void serve(Listener& listener);

  // Brings the health service up to date, and cancels the calls of stalled clients. Any thread may call it.
  void tick();

  // Once the service is stopping: returns when every call that has begun is answered.
  void stop();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace sluice
