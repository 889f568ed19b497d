#include "cli/http_client.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/ssl/host_name_verification.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>

#include "base/files.h"
#include "base/json_value.h"
#include "base/text.h"
#include "server/http/body.h"
#include "server/listener.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
using HttpResponse = boost::beast::http::response<boost::beast::http::string_body>;

template <typename Stream>
Task<HttpResponse> round_trip(Stream& stream, std::string request) {
  for (asio::const_buffer rest = asio::buffer(request); rest.size() > 0;)
    rest += co_await stream.async_write_some(rest);
  boost::beast::http::response_parser<boost::beast::http::string_body> parser;
  parser.eager(true);
  boost::beast::flat_buffer buffer;
  while (!parser.is_done()) {
    buffer.commit(co_await stream.async_read_some(buffer.prepare(1U << 16U)));
    boost::system::error_code error;
    buffer.consume(parser.put(buffer.data(), error));
    if (error && error != boost::beast::http::error::need_more)
      fail("it does not answer in HTTP: {}", error.message());
  }
  co_return parser.release();
}

Task<> connect_to(Socket& socket, ListenAddress address) {
  asio::ip::tcp::resolver resolver(socket.get_executor());
  std::vector<Socket::endpoint_type> endpoints;
  for (const auto& found : resolver.resolve(address.host, std::to_string(address.port)))
    endpoints.emplace_back(found.endpoint());
  co_await asio::async_connect(socket, endpoints, asio::deferred);
}

// Our OpenSSL may have been built for another place than this system's.
void trust(asio::ssl::context& tls, const std::filesystem::path& certificates) {
  if (!certificates.empty()) {
    require_file(certificates);
    tls.load_verify_file(certificates);
    return;
  }
  tls.set_default_verify_paths();
  for (const char* usual : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (std::filesystem::exists(usual)) tls.load_verify_file(usual);
  }
}

Task<HttpResponse> fetch(const DaemonClient& client, Socket& socket, std::string start_line) {
  const auto request_to = [&](std::string_view host) {
    return fmt::format("{} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\nContent-Length: 0\r\n{}\r\n",
                       start_line, printable(host),
                       client.token.empty() ? "" : "Authorization: Bearer " + client.token + "\r\n");
  };
  std::string_view url = client.url;
  if (take_prefix(url, "unix:")) {
    socket.connect(asio::local::stream_protocol::endpoint(url));
    co_return co_await round_trip(socket, request_to("localhost"));
  }
  const bool secure = take_prefix(url, "https://");
  if (url.ends_with('/')) url.remove_suffix(1);
  const ListenAddress address = ListenAddress::parse(url);
  co_await connect_to(socket, address);
  const SocketAddress peer = SocketAddress::peer_of(socket.native_handle());
  if (!secure && !client.token.empty() && !client.plaintext_token && !peer.is_loopback())
    fail(
        "the token is not sent to another host unencrypted; use https://, or if the network is safe, "
        "--plaintext-token");
  const std::string host = peer.is_loopback() ? peer.text() : std::string(url.substr(url.rfind('/') + 1));
  if (!secure) co_return co_await round_trip(socket, request_to(host));

  asio::ssl::context tls(asio::ssl::context::tls_client);
  trust(tls, client.trusted_certificates);
  asio::ssl::stream<Socket&> stream(socket, tls);
  stream.set_verify_mode(asio::ssl::verify_peer);
  stream.set_verify_callback(asio::ssl::host_name_verification(address.host));
  SSL_set_tlsext_host_name(stream.native_handle(), address.host.c_str());
  co_await stream.async_handshake(asio::ssl::stream_base::client);
  co_return co_await round_trip(stream, request_to(host));
}

}  // namespace

std::string DaemonClient::call(std::string_view method, std::string_view path,
                               Clock::duration timeout) const {
  asio::io_context context;
  Socket socket(context.get_executor());
  std::optional<HttpResponse> response;
  asio::co_spawn(context.get_executor(), fetch(*this, socket, fmt::format("{} {}", method, path)),
                 [&](const std::exception_ptr& error, HttpResponse received) {
                   if (error) std::rethrow_exception(error);
                   response = std::move(received);
                 });
  try {
    context.run_for(timeout);
  } catch (const boost::system::system_error& error) {
    fail("cannot reach a daemon at {}: {}", printable(url), error.code().message());
  }
  if (!response) fail("the daemon at {} did not answer within {:g} s", printable(url), seconds_of(timeout));
  if (response->result_int() == 200) return response->body();
  fail("{}", with_context(fmt::format("{} answered {}", printable(url), response->result_int()),
                          [&] { return JsonValue::parse(response->body()).at("error").text(); }));
}

}  // namespace sluice
