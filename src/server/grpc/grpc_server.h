#pragma once

#include "server/listener.h"
#include "server/service.h"

namespace sluice {

// The Open Inference Protocol and the standard health service over gRPC. One thread calls these methods.
class GrpcServer {
 public:
  // The server looks for new contents in the TLS files every few seconds.
  static std::unique_ptr<GrpcServer> start(Service& service, const std::optional<TlsFiles>& tls);
  virtual ~GrpcServer() = default;

  // The listener must stop before the server does.
  virtual void serve(Listener& listener) = 0;

  // Brings the health service up to date, and cancels the calls of stalled clients. Any thread may call it.
  virtual void tick() = 0;

  // Call once the service is stopping. Returns when every call that has begun is answered.
  virtual void stop() = 0;
};

}  // namespace sluice
