#include "server/http/connection.h"

#include <boost/asio/append.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include "base/log.h"
#include "base/text.h"
#include "server/http/body.h"
#include "server/http/request_decoder.h"
#include "server/http/response_encoder.h"
#include "server/http/route.h"
#include "server/inference.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;

constexpr std::string_view kJsonLengthHeader = "Inference-Header-Content-Length";

struct Response {
  http::status status = http::status::ok;
  ResponseBody body;
  std::string_view extra_header;  // a whole line
  std::string_view type = "application/json";
};

http::status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalid:
    case ErrorCode::kUsage:
    case ErrorCode::kAlreadyExists:
    case ErrorCode::kCancelled: return http::status::bad_request;
    case ErrorCode::kUnauthenticated: return http::status::unauthorized;
    case ErrorCode::kForbidden: return http::status::forbidden;
    case ErrorCode::kNotFound: return http::status::not_found;
    case ErrorCode::kTooLarge: return http::status::payload_too_large;
    case ErrorCode::kOverloaded:
    case ErrorCode::kUnavailable: return http::status::service_unavailable;
    case ErrorCode::kDeadline: return http::status::gateway_timeout;
    case ErrorCode::kInternal: break;
  }
  return http::status::internal_server_error;
}

Response failure(const std::exception& error) {
  log::failed_request(error);
  return {status_of(code_of(error)), encode_error(error.what()),
          code_of(error) == ErrorCode::kUnauthenticated ? "WWW-Authenticate: Bearer\r\n" : ""};
}

// Calls `start` with a callback for any thread. Its call resumes the coroutine on the connection's own
// thread.
template <typename... Result, typename Start>
auto await_callback(const IoExecutor& executor, const Start& start) {
  const auto initiate = [executor, &start]<typename Handler>(Handler handler) {
    start([work = asio::make_work_guard(executor),
           shared = std::make_shared<Handler>(std::move(handler))](Result... result) {
      asio::post(work.get_executor(), asio::append(std::move(*shared), std::move(result)...));
    });
  };
  return asio::async_initiate<const asio::deferred_t&, void(Result...)>(initiate, asio::deferred);
}

// One request and its response.
class Exchange {
 public:
  Exchange(Channel& channel, Service& service) : channel_(channel), service_(service) {}

  // Returns whether the connection can carry another request.
  Task<bool> run() {
    std::optional<Body> body;
    Response response;
    try {
      co_await parse_header(channel_, parser_);
      response = co_await respond(body.emplace(channel_, parser_, service_.limits().max_body));
    } catch (const boost::system::system_error&) {
      throw;  // nobody is left to answer
    } catch (const std::exception& error) {
      response = failure(error);
      if (inference_) std::exchange(inference_, nullptr)->settle(code_of(error));
    }
    if (service_.stopping()) channel_.begin_draining();  // its loop may hear of that later than others
    const bool keep_alive =
        body && parser_.keep_alive() && body->can_skip_rest() && channel_.takes_another_request();
    co_await send(response, keep_alive);
    if (keep_alive) co_await body->skip_rest();
    co_return keep_alive;
  }

 private:
  Caller caller() const {
    const auto& header = parser_.get();
    const bool forwarded =
        channel_.origin() == Caller::Origin::kLocal &&
        std::ranges::any_of(kForwardingHeaders, [&](const char* name) { return header.contains(name); });
    return {forwarded ? Caller::Origin::kRemote : channel_.origin(), header[http::field::authorization]};
  }

  Task<Response> respond(Body& body) {
    Route route = parse_route(parser_.get().target());
    const http::verb method = parser_.get().method();
    if (route.posts ? method != http::verb::post : method != http::verb::get && method != http::verb::head) {
      co_return Response{http::status::method_not_allowed,
                         encode_error(route.posts ? "use POST here" : "use GET here"),
                         route.posts ? "Allow: POST\r\n" : "Allow: GET, HEAD\r\n"};
    }
    Operation& operation = route.operation;
    const Caller who = caller();
    service_.authorize(operation.kind, who);
    if (operation.kind == Operation::Kind::kInfer) co_return co_await infer(operation, who.origin, body);
    if (route.posts) operation.arguments = co_await read_arguments(body);

    channel_.begin_waiting(nullptr);
    const auto perform = [&](const ReplyHandler& done) { service_.perform(operation, done); };
    Reply reply = co_await await_callback<Reply>(channel_.executor(), perform);
    if (reply.error) throw Error(*reply.error);
    Response response{reply.denies ? http::status::bad_request : http::status::ok, {std::move(reply.body)}};
    if (operation.kind == Operation::Kind::kMetrics)
      response.type = "text/plain; version=0.0.4; charset=utf-8";
    if (operation.kind == Operation::Kind::kPage) response.type = "text/html; charset=utf-8";
    co_return response;
  }

  // Commands are small, and an overloaded daemon must still take them, so they have a budget of their own.
  static Task<std::string> read_arguments(Body& body) {
    ByteBudget budget(kLargestOperation);
    ByteBudget::Lease lease(budget);
    co_await body.open(lease, kLargestOperation);
    const std::size_t size = body.remaining();
    const std::shared_ptr<void> text = co_await body.read(size);
    co_return std::string(static_cast<const char*>(text.get()), size);
  }

  Task<Response> infer(const Operation& operation, Caller::Origin origin, Body& body) {
    inference_ = std::make_shared<Inference>(service_, operation.name, operation.version);
    Inference& inference = *inference_;
    inference.require_room();
    co_await body.open(inference.lease(), service_.limits().max_body);
    InferRequest request = co_await read_request(inference.model().signature, body);
    inference.prepare(std::move(request), origin);

    if (inference.start()) {
      channel_.keep_loop_awake();
    } else {
      channel_.begin_waiting([&inference] { inference.cancel(); });
      const auto wait = [&](std::function<void()> answered) { inference.when_answered(std::move(answered)); };
      co_await await_callback<>(channel_.executor(), wait);
      channel_.end_waiting();
    }

    Response response{
        .body = encode_response(inference.model().name, inference.request().id, inference.outputs())};
    inference.lease().add(response.body.text.size());
    inference.settle();
    co_return response;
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
      std::shared_ptr<void> bytes = co_await body.read(input.size, 0, inference_->input_pool());
      decoded.request.inputs[input.index] =
          adopt_binary_input(input, signature.inputs[input.index], std::move(bytes));
    }
    co_return std::move(decoded.request);
  }

  Task<> send(const Response& response, bool keep_alive) {
    const ResponseBody& body = response.body;
    boost::container::small_vector<asio::const_buffer, 8> parts{{}, asio::buffer(body.text)};
    for (const Tensor& tensor : body.binary) parts.emplace_back(tensor.bytes().data(), tensor.bytes().size());

    fmt::basic_memory_buffer<char, 256> header;
    const auto add = [&](const auto&... texts) { (header.append(std::string_view(texts)), ...); };
    const auto digits = [](std::size_t number) { return fmt::to_string(number); };
    add("HTTP/1.1 ", digits(static_cast<std::size_t>(response.status)), " ",
        http::obsolete_reason(response.status), "\r\nContent-Length: ", digits(asio::buffer_size(parts)),
        "\r\nContent-Type: ", body.binary.empty() ? response.type : "application/octet-stream", "\r\n");
    if (!body.binary.empty()) add(kJsonLengthHeader, ": ", digits(body.text.size()), "\r\n");
    add(response.extra_header, "Connection: ", keep_alive ? "keep-alive" : "close", "\r\n\r\n");
    parts.front() = {header.data(), header.size()};
    if (parser_.get().method() == http::verb::head) parts.resize(1);
    co_await channel_.write({parts.data(), parts.size()});
  }

  Channel& channel_;
  Service& service_;
  RequestParser parser_;
  std::shared_ptr<Inference> inference_;  // holds the reply's share of the budget until it is sent
};

}  // namespace

Task<> serve_connection(Channel& channel, Service& service) {
  co_await channel.shake_hands();
  while (co_await channel.await_request()) {
    Exchange exchange(channel, service);
    if (!co_await exchange.run()) {
      co_await channel.close_gently();
      break;
    }
  }
}

}  // namespace sluice
