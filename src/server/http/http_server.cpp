#include "server/http/http_server.h"

#include "platform/machine.h"
#include "server/http/loop.h"
#include "server/http/response_encoder.h"

namespace sluice {

HttpServer::HttpServer(Service& service) : service_(service) {
  constexpr std::size_t kMostLoops = 8;
  while (loops_.size() < std::min(usable_cpus().size(), kMostLoops))
    loops_.push_back(std::make_unique<Loop>(service));
}

// If the threads cannot be stopped, terminating is all that is left.
// NOLINTNEXTLINE(bugprone-exception-escape)
HttpServer::~HttpServer() {
  stop();
}

void HttpServer::serve(Listener& listener) {
  const auto accept = [this](Descriptor socket, std::shared_ptr<Client> client) {
    TlsContext context = client->door() == Client::Door::kControl ? nullptr : tls();
    loops_[accepted_++ % loops_.size()]->adopt(std::move(socket), std::move(client), std::move(context));
  };
  listener.start(service_.limits().max_connections,
                 {accept, [this](const Descriptor& socket) { turn_away(socket); }});
}

// Refuses a client without waiting for it, so the reply may be lost to a reset.
void HttpServer::turn_away(const Descriptor& socket) {
  ++service_.refused_connections;
  if (tls()) return;
  const std::string body = encode_error("the daemon has max_connections in use; retry later").text;
  const std::string response = fmt::format(
      "HTTP/1.1 503 Service Unavailable\r\nContent-Length: {}\r\nContent-Type: "
      "application/json\r\nConnection: close\r\n\r\n{}",
      body.size(), body);
  std::array<char, 4096> unread{};
  recv(socket.get(), unread.data(), unread.size(), 0);
  send(socket.get(), response.data(), response.size(), MSG_NOSIGNAL);
}

TlsContext HttpServer::tls() const {
  const Lock lock(tls_mutex_);
  return tls_;
}

void HttpServer::set_tls(TlsContext tls) {
  const Lock lock(tls_mutex_);
  tls_ = std::move(tls);
}

void HttpServer::begin_stopping() {
  for (const auto& loop : loops_) loop->drain();
}

void HttpServer::stop() {
  begin_stopping();
  for (const auto& loop : loops_) loop->join();
}

}  // namespace sluice
