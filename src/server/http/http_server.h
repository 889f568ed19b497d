#pragma once

#include <memory>

#include "base/mutex.h"
#include "server/http/tls.h"
#include "server/listener.h"
#include "server/service.h"

namespace sluice {

class Loop;

// The Open Inference Protocol over HTTP/1.1, for the clients of any listeners, which must stop first.
class HttpServer {
 public:
  explicit HttpServer(Service& service);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  void serve(Listener& listener);

  // Sets TLS for new connections, other than those of a control socket. Any thread may call this.
  void set_tls(TlsContext tls);

  // Closes idle connections, and the others once their requests are answered.
  void begin_stopping();

  // Returns when every connection is closed.
  void stop();

 private:
  TlsContext tls() const;
  void turn_away(const Descriptor& socket);

  Service& service_;
  std::vector<std::unique_ptr<Loop>> loops_;
  std::atomic<std::size_t> accepted_ = 0;
  mutable Mutex tls_mutex_;
  TlsContext tls_ SLUICE_GUARDED_BY(tls_mutex_);
};

}  // namespace sluice
