#pragma once

#include <memory>

#include "server/http/tls.h"
#include "server/listener.h"
#include "server/service.h"

namespace sluice {

class Loop;

// The Open Inference Protocol over HTTP/1.1, for the clients of any listeners. Those must stop before it
// does.
class HttpServer {
 public:
  explicit HttpServer(Service& service);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  void serve(Listener& listener);

  // For new connections, other than those of a control socket. Any thread may call it.
  void set_tls(TlsContext tls);

  // Closes idle connections, and the others once their requests are answered.
  void begin_stopping();

  // Returns when they are all closed.
  void stop();

 private:
  TlsContext tls() const;
  void turn_away(const Descriptor& socket);

  Service& service_;
  std::vector<std::unique_ptr<Loop>> loops_;
  std::atomic<std::size_t> accepted_ = 0;
  mutable std::mutex tls_mutex_;
  TlsContext tls_;
};

}  // namespace sluice
