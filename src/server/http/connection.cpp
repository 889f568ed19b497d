#include "server/http/connection.h"

#include <boost/asio/append.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/post.hpp>

#include "core/log.h"
#include "core/text.h"
#include "server/http/body.h"
#include "server/http/request_decoder.h"
#include "server/http/response_encoder.h"
#include "server/http/route.h"
#include "server/metadata.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;

constexpr std::string_view kJsonLengthHeader = "Inference-Header-Content-Length";

struct Response {
  http::status status = http::status::ok;
  ResponseBody body;
  std::string_view allowed_methods;  // for a 405
};

Response failure(const std::exception& error) {
  http::status status = http::status::bad_request;
  switch (code_of(error)) {
    case ErrorCode::kInvalid:
    case ErrorCode::kUsage: break;
    case ErrorCode::kNotFound: status = http::status::not_found; break;
    case ErrorCode::kTooLarge: status = http::status::payload_too_large; break;
    case ErrorCode::kUnavailable: status = http::status::service_unavailable; break;
    case ErrorCode::kInternal: status = http::status::internal_server_error; break;
  }
  log::write(code_of(error) == ErrorCode::kInternal ? log::Level::kWarning : log::Level::kDebug,
             error.what());
  return {status, encode_error(error.what())};
}

// Resumes on the connection's own thread.
template <typename Token = asio::deferred_t>
auto async_run(Scheduler& scheduler, std::vector<Tensor>& inputs, IoExecutor executor, Token token = {}) {
  const auto start = [&scheduler, &inputs, executor]<typename Handler>(Handler handler) {
    scheduler.submit(std::move(inputs),
                     [executor, shared = std::make_shared<Handler>(std::move(handler))](Answer answer) {
                       asio::post(executor, asio::append(std::move(*shared), std::move(answer)));
                     });
  };
  return asio::async_initiate<Token, void(Answer)>(start, token);
}

// One request and its response.
class Exchange {
 public:
  Exchange(Channel& channel, const ModelSet& models, std::size_t max_body)
      : channel_(channel), models_(models), max_body_(max_body) {}

  // Returns whether the connection can carry another request.
  Task<bool> run() {
    std::optional<Body> body;
    Response response;
    try {
      co_await parse_header(channel_, parser_);
      response = co_await respond(body.emplace(channel_, parser_, max_body_));
    } catch (const boost::system::system_error&) {
      throw;  // nobody is left to answer
    } catch (const std::exception& error) {
      response = failure(error);
    }
    const bool keep_alive =
        body && parser_.keep_alive() && body->can_skip_rest() && channel_.takes_another_request();
    co_await send(response, keep_alive);
    if (keep_alive) co_await body->skip_rest();
    co_return keep_alive;
  }

 private:
  Task<Response> respond(Body& body) {
    const Route route = parse_route(parser_.get().target());
    const http::verb method = parser_.get().method();
    const bool infers = route.kind == Route::Kind::kInfer;
    if (infers ? method != http::verb::post : method != http::verb::get && method != http::verb::head) {
      co_return Response{http::status::method_not_allowed,
                         encode_error(infers ? "use POST here" : "use GET here"),
                         infers ? "POST" : "GET, HEAD"};
    }
    Response response;
    if (infers) {
      response.body = co_await infer(models_.find(route.model, route.version), body);
    } else {
      response.body.json = describe(route);
    }
    co_return response;
  }

  std::string describe(const Route& route) const {
    switch (route.kind) {
      case Route::Kind::kLive: return R"({"live":true})";
      case Route::Kind::kReady: return R"({"ready":true})";
      case Route::Kind::kServerMetadata: return server_metadata();
      case Route::Kind::kModelMetadata: return model_metadata(models_.find(route.model, route.version));
      case Route::Kind::kModelConfig: return model_config(models_.find(route.model, route.version));
      default:
        return fmt::format(R"({{"name":"{}","ready":true}})", models_.find(route.model, route.version).name);
    }
  }

  Task<ResponseBody> infer(const ServedModel& model, Body& body) {
    co_await body.open();
    InferRequest request = co_await read_request(model.signature, body);
    const std::optional<std::string> conflict = find_size_conflict(model.signature, request.inputs);
    channel_.suspend_deadline();
    const Answer answer = co_await async_run(*model.scheduler, request.inputs, channel_.executor());
    if (answer.error && conflict && answer.error->code() != ErrorCode::kUnavailable) {
      fail("{}; {}", *conflict, answer.error->what());
    }
    if (answer.error) throw Error(*answer.error);
    co_return encode_response(model, request, answer.outputs);
  }

  std::optional<std::size_t> declared_json_size(const Body& body) const {
    const auto header = parser_.get().find(kJsonLengthHeader);
    if (header == parser_.get().end()) return std::nullopt;
    const auto size = parse_number<std::size_t>(header->value());
    if (!size || *size > body.remaining()) {
      fail("{} is {}, but must be a number up to the body's length, {}", kJsonLengthHeader,
           quote(header->value()), body.remaining());
    }
    return size;
  }

  Task<InferRequest> read_request(const Signature& signature, Body& body) const {
    const std::optional<std::size_t> declared = declared_json_size(body);
    DecodedRequest decoded;
    if (declared == 0) {
      decoded = decode_bare_request(body.remaining(), signature);
    } else {
      const std::size_t size = declared.value_or(body.remaining());
      const std::shared_ptr<void> json = co_await body.read(size, kJsonPadding);
      decoded = decode_request({static_cast<const char*>(json.get()), size}, body.remaining(), signature);
    }
    for (const BinaryInput& input : decoded.binary_inputs) {
      std::shared_ptr<void> bytes = co_await body.read(input.size);
      decoded.request.inputs[input.index] =
          adopt_binary_input(input, signature.inputs[input.index], std::move(bytes));
    }
    co_return std::move(decoded.request);
  }

  Task<> send(const Response& response, bool keep_alive) {
    const ResponseBody& body = response.body;
    boost::container::small_vector<asio::const_buffer, 8> parts{{}, asio::buffer(body.json)};
    for (const Tensor& tensor : body.binary) parts.emplace_back(tensor.bytes().data(), tensor.bytes().size());

    fmt::basic_memory_buffer<char, 256> header;
    const auto out = std::back_inserter(header);
    fmt::format_to(out, "HTTP/1.1 {} {}\r\nContent-Length: {}\r\nContent-Type: application/{}\r\n",
                   static_cast<int>(response.status),
                   std::string_view(http::obsolete_reason(response.status)), asio::buffer_size(parts),
                   body.binary.empty() ? "json" : "octet-stream");
    if (!body.binary.empty()) fmt::format_to(out, "{}: {}\r\n", kJsonLengthHeader, body.json.size());
    if (!response.allowed_methods.empty()) fmt::format_to(out, "Allow: {}\r\n", response.allowed_methods);
    fmt::format_to(out, "Connection: {}\r\n\r\n", keep_alive ? "keep-alive" : "close");
    parts.front() = {header.data(), header.size()};
    if (parser_.get().method() == http::verb::head) parts.resize(1);
    co_await channel_.write({parts.data(), parts.size()});
  }

  Channel& channel_;
  const ModelSet& models_;
  std::size_t max_body_;
  RequestParser parser_;
};

}  // namespace

Task<> serve_connection(Channel& channel, const ModelSet& models, std::size_t max_body) {
  while (co_await channel.await_request()) {
    Exchange exchange(channel, models, max_body);
    if (!co_await exchange.run()) {
      co_await channel.close_gently();
      break;
    }
  }
}

}  // namespace sluice
