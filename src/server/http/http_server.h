#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/model_set.h"

namespace sluice {

struct ListenAddress {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8000;

  // Reads "HOST:PORT", "[IPV6]:PORT", or a port alone, which means loopback. Port 0 takes a free one.
  static ListenAddress parse(std::string_view text);
};

struct HttpOptions {
  ListenAddress address;
  std::size_t max_body = std::size_t{256} << 20U;
};

// The Open Inference Protocol over HTTP/1.1. One thread calls these methods.
class HttpServer {
 public:
  // Binds at once, so that a bad address shows before the models load. Clients are refused until start.
  explicit HttpServer(const HttpOptions& options);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  std::string address() const;  // with the real port

  // The models must live until stop returns, and their schedulers must be gone before this object is.
  void start(const ModelSet& models);

  // Stops accepting, and returns when every request that has begun to arrive is answered.
  void stop();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace sluice
