#include "server/http/connection.h"

#include "base/text.h"
#include "server/http/await_callback.h"
#include "server/http/body.h"
#include "server/http/completions.h"
#include "server/http/request_decoder.h"
#include "server/http/request_head.h"
#include "server/http/response.h"
#include "server/http/route.h"
#include "server/inference.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;

// More text than this takes a network thread several milliseconds.
constexpr std::size_t kBulk = std::size_t{4} << 20U;
constexpr std::size_t kMostWaitingInBulk = 128;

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
      response = Response::failure(error);
      if (parser_.get().target().starts_with("/v1/")) response.body = {openai::error_body(error)};
      if (inference_) std::exchange(inference_, nullptr)->settle(code_of(error));
    }
    if (!allowed_origin_.empty()) response.share_with(allowed_origin_);
    if (service_.stopping()) channel_.begin_draining();  // its loop may hear of that later than others
    const bool has_known_end = !response.streams || parser_.get().version() > 10;
    const bool keep_alive = body && has_known_end && parser_.keep_alive() && body->can_skip_rest() &&
                            !channel_.client()->over_limit && channel_.takes_another_request();
    if (response.streams) {
      co_await stream(response, keep_alive, has_known_end);
    } else {
      co_await send(response, keep_alive);
    }
    if (keep_alive) co_await body->skip_rest();
    co_return keep_alive;
  }

 private:
  // Throws unless the caller may ask for this. Anyone may probe, under any name.
  void admit(RequestHead& head, Operation::Kind kind) {
    try {
      if (head.check_site(service_)) allowed_origin_ = head.origin;
    } catch (const Error&) {
      if (kind == Operation::Kind::kLive || kind == Operation::Kind::kReady) return;
      ++service_.denied_requests;
      throw;
    }
    if (parser_.get().method() != http::verb::options) service_.authorize(kind, head.caller);
  }

  std::optional<Response> answer_by_header(const Route& route, const Body& body) const {
    const http::verb method = parser_.get().method();
    const char* const allowed = route.posts ? "Allow: POST\r\n" : "Allow: GET, HEAD\r\n";
    if (method == http::verb::options) return Response{http::status::ok, {"{}"}, allowed};
    if (route.posts ? method != http::verb::post : method != http::verb::get && method != http::verb::head)
      return Response{http::status::method_not_allowed,
                      encode_error(route.posts ? "use POST here" : "use GET here"), allowed};
    if (body.has_known_encoding()) return std::nullopt;
    return Response{
        http::status::unsupported_media_type,
        encode_error(fmt::format("Content-Encoding {} is not supported; use gzip, deflate or none",
                                 quote(parser_.get()[http::field::content_encoding]))),
        "Accept-Encoding: gzip, deflate\r\n"};
  }

  // Runs `work` on another thread, so that this one goes on answering its other clients and the probes.
  Task<> in_bulk(std::function<void()> work) {
    if (service_.bulk_work().waiting() >= kMostWaitingInBulk)
      fail(ErrorCode::kOverloaded, "too many large bodies are waiting to be parsed; retry later");
    const Client::Served served(*channel_.client());
    inference_->lease().set_served(true);
    std::atomic<bool> is_gone = false;
    channel_.begin_waiting([&is_gone] { is_gone = true; });
    std::exception_ptr error;
    const auto start = [&](std::function<void()> done) {
      service_.bulk_work().post([&work, &error, &is_gone, done = std::move(done)] {
        try {
          if (is_gone) fail(ErrorCode::kCancelled, "the client has gone");
          work();
        } catch (...) {
          error = std::current_exception();
        }
        done();
      });
    };
    co_await await_callback<>(channel_.executor(), start);
    channel_.end_waiting();
    inference_->lease().set_served(false);
    if (error) std::rethrow_exception(error);
  }

  Task<Response> respond(Body& body) {
    RequestHead head = RequestHead::read(parser_.get(), *channel_.client());
    Route route = parse_route(head.path);
    Operation& operation = route.operation;
    admit(head, operation.kind);
    if (std::optional<Response> early = answer_by_header(route, body)) co_return std::move(*early);
    operation.caller = head.caller;
    if (operation.kind == Operation::Kind::kInfer) co_return co_await infer(operation, body);
    if (operation.kind == Operation::Kind::kCompletion || operation.kind == Operation::Kind::kChat) {
      completions_ = std::make_unique<CompletionExchange>(channel_, service_);
      co_return co_await completions_->respond(body, operation.kind == Operation::Kind::kChat);
    }
    if (route.posts) operation.arguments = co_await read_arguments(body);

    const Client::Served served(*channel_.client());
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
    ByteBudget budget({.max_bytes_in_flight = 4 * kLargestOperation});
    ByteBudget::Lease lease(budget, std::make_shared<Client>());
    co_await body.open(lease, kLargestOperation);
    if (body.is_packed()) body.unpack(kLargestOperation);
    const std::size_t size = body.remaining();
    const std::shared_ptr<void> text = co_await body.read(size);
    co_return std::string(static_cast<const char*>(text.get()), size);
  }

  // A small body must not wait behind large ones, and only unpacking tells which it is.
  bool unpacks_quickly(Body& body) const {
    const std::size_t held = inference_->lease().size();
    try {
      if (held <= kBulk) body.unpack(std::min(kBulk, service_.limits().max_body));
      return held <= kBulk;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kTooLarge) throw;
      inference_->lease().resize(held);
      return false;
    }
  }

  Task<Response> infer(const Operation& operation, Body& body) {
    inference_ = std::make_shared<Inference>(service_, channel_.client(), operation.name, operation.version);
    Inference& inference = *inference_;
    inference.require_room();
    co_await body.open(inference.lease(), service_.limits().max_body);
    const std::function<void()> unpack = [&] { body.unpack(service_.limits().max_body); };
    if (body.is_packed() && !unpacks_quickly(body)) co_await in_bulk(unpack);
    InferRequest request = co_await read_request(operation.caller, body);
    inference.prepare(std::move(request), operation.caller);

    if (inference.start()) {
      channel_.keep_loop_awake();
    } else {
      channel_.begin_waiting([&inference] { inference.cancel(); });
      const auto wait = [&](std::function<void()> answered) { inference.when_answered(std::move(answered)); };
      co_await await_callback<>(channel_.executor(), wait);
      channel_.end_waiting();
    }

    const std::vector<ReplyOutput> outputs = inference.outputs();
    const std::size_t text_size = memory_to_encode(outputs);
    inference.lease().resize_for_reply(inference.lease().size() + text_size);
    Response response;
    const auto encode = [&] {
      response.body = encode_response(inference.model().name, inference.model().version.number,
                                      inference.request().id, outputs);
    };
    if (text_size > kBulk) {
      co_await in_bulk(std::cref(encode));
    } else {
      encode();
    }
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

  Task<InferRequest> read_request(const Caller& caller, Body& body) {
    ByteBudget::Lease& lease = inference_->lease();
    const std::optional<std::size_t> declared = declared_json_size(body);
    DecodedRequest decoded;
    if (declared == 0) {
      decoded = decode_bare_request(body.remaining(), inference_->model().signature);
    } else {
      const std::size_t size = declared.value_or(body.remaining());
      const std::shared_ptr<void> json = co_await body.read(size, kJsonPadding);
      const auto decode = [&] {
        const std::string_view text(static_cast<const char*>(json.get()), size);
        const Reserve reserve = [&](std::size_t bytes) { lease.grow(bytes); };
        inference_->follow_sequence(caller, [&] { return peek_at_sequence(text, reserve); });
        decoded = decode_request(text, body.remaining(), inference_->model().signature,
                                 inference_->input_pool(), reserve);
      };
      if (size > kBulk) {
        co_await in_bulk(std::cref(decode));
      } else {
        decode();
      }
    }
    const Signature& signature = inference_->model().signature;
    for (const BinaryInput& input : decoded.binary_inputs) {
      std::shared_ptr<void> bytes = co_await body.read(input.size, 0, inference_->input_pool());
      lease.grow(memory_to_adopt(input, signature.inputs[input.index]) - input.size);
      decoded.request.inputs[input.index] =
          adopt_binary_input(input, signature.inputs[input.index], std::move(bytes));
    }
    co_return std::move(decoded.request);
  }

  Task<> send(const Response& response, bool keep_alive) {
    const ResponseBody& body = response.body;
    boost::container::small_vector<asio::const_buffer, 8> parts{{}, asio::buffer(body.text)};
    for (const Tensor& tensor : body.binary) parts.emplace_back(tensor.bytes().data(), tensor.bytes().size());

    const auto header = response.head(asio::buffer_size(parts), keep_alive);
    parts.front() = {header.data(), header.size()};
    if (parser_.get().method() == http::verb::head) parts.resize(1);
    co_await channel_.write({parts.data(), parts.size()});
  }

  // HTTP/1.0 has no chunks, and takes the end of the connection for that of the body.
  Task<> stream(Response& response, bool keep_alive, bool in_chunks) {
    if (in_chunks) response.headers += "Transfer-Encoding: chunked\r\n";
    std::string text = fmt::to_string(response.head(0, keep_alive));
    for (bool has_more = true; has_more; text.clear()) {
      const std::string events = co_await completions_->more();
      has_more = !events.empty();
      text += in_chunks ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events;
      std::array<asio::const_buffer, 1> parts{asio::buffer(text)};
      co_await channel_.write(parts, has_more);
    }
  }

  Channel& channel_;
  Service& service_;
  RequestParser parser_;
  std::string_view allowed_origin_;       // of the page that sent it, if that may read the response
  std::shared_ptr<Inference> inference_;  // holds the reply's share of the budget until it is sent
  std::unique_ptr<CompletionExchange> completions_;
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
