#include "server/http/body.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "server/http/inflate.h"

namespace sluice {
namespace {

namespace http = boost::beast::http;
using boost::beast::iequals;

constexpr std::uint32_t kHeaderLimit = 32U << 10U;
constexpr std::uint64_t kUnknownLength = std::numeric_limits<std::uint64_t>::max();  // too long to skip

[[noreturn]] void refuse_size(std::size_t limit) {
  fail(ErrorCode::kTooLarge,
       "the body is over the limit of {}; for inference, the daemon's max_body raises it",
       format_bytes(limit));
}

Task<> feed(Channel& channel, RequestParser& parser, std::size_t body_limit) {
  boost::beast::error_code error = http::error::need_more;
  if (channel.buffer().size() > 0) channel.buffer().consume(parser.put(channel.buffer().data(), error));
  if (error == http::error::body_limit) refuse_size(body_limit);
  if (error == http::error::header_limit ||
      (error == http::error::need_more && channel.buffer().size() > kHeaderLimit)) {
    fail("the request's header is over the limit of {}", format_bytes(kHeaderLimit));
  }
  if (error && error != http::error::need_more) fail("not a valid HTTP/1 request: {}", error.message());
  if (error) co_await channel.read_more();
}

}  // namespace

Task<> parse_header(Channel& channel, RequestParser& parser) {
  parser.header_limit(kHeaderLimit);
  parser.body_limit(boost::none);  // Body applies the limit
  while (!parser.is_header_done()) co_await feed(channel, parser, 0);
}

Body::Body(Channel& channel, RequestParser& parser, std::size_t limit)
    : channel_(channel),
      parser_(parser),
      limit_(limit),
      on_socket_(parser.content_length().value_or(0)),
      client_waits_(!parser.is_done() && parser.get().version() >= 11 &&
                    iequals(parser.get()[http::field::expect], "100-continue")) {}

bool Body::is_packed() const {
  const std::string_view encoding = parser_.get()[http::field::content_encoding];
  return iequals(encoding, "gzip") || iequals(encoding, "x-gzip") || iequals(encoding, "deflate");
}

bool Body::has_known_encoding() const {
  const std::string_view encoding = parser_.get()[http::field::content_encoding];
  return encoding.empty() || iequals(encoding, "identity") || is_packed();
}

Task<> Body::open(ByteBudget::Lease& lease, std::size_t limit) {
  if (on_socket_ > limit) refuse_size(limit);
  lease.require_possible(on_socket_);
  lease_ = &lease;
  if (std::exchange(client_waits_, false)) {
    std::array parts{boost::asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n"))};
    co_await channel_.write(parts);
  }
  if (is_packed() || parser_.chunked()) unpacked_ = co_await read_whole(limit);
}

void Body::unpack(std::size_t limit) {
  if (!unpacked_) return;
  unpacked_ = inflate_body(*unpacked_, limit, [&](std::size_t more) { lease_->grow(more); });
  lease_->resize(unpacked_->size());
}

// A string of unknown length is copied each time that it doubles.
Task<std::string> Body::read_whole(std::size_t limit) {
  parser_.body_limit(limit);
  on_socket_ = kUnknownLength;
  while (!parser_.is_done()) {
    co_await feed(channel_, parser_, limit);
    lease_->resize(parser_.get().body().size() * (parser_.chunked() ? 2 : 1));
  }
  on_socket_ = 0;
  co_return std::move(parser_.get().body());
}

// A header alone must claim nothing. So a piece gets its buffer, and counts in full, only once a part of it
// has arrived.
Task<std::shared_ptr<void>> Body::read(std::size_t size, std::size_t padding, BufferPool& pool) {
  constexpr std::size_t kPartThatArrivesFirst = 16;
  if (unpacked_ && padding > 0 && size == unpacked_->size()) {  // text, which needs no alignment
    const auto text = std::make_shared<std::string>(std::move(*unpacked_));
    unpacked_.reset();
    co_return std::shared_ptr<void>(text, text->append(padding, '\0').data());
  }
  const std::size_t held = lease_->size();
  while (!unpacked_ && channel_.buffer().size() < size / kPartThatArrivesFirst) {
    lease_->resize(held + channel_.buffer().size());
    co_await channel_.read_more();
  }
  lease_->resize(held + size);
  std::shared_ptr<void> buffer = pool.acquire(size + padding);
  if (unpacked_) {
    position_ += unpacked_->copy(static_cast<char*>(buffer.get()), size, position_);
    if (position_ == unpacked_->size()) unpacked_.reset();  // the lease is about to cover only the tensors
  } else {
    on_socket_ -= size;
    co_await channel_.read({static_cast<std::byte*>(buffer.get()), size});
  }
  co_return buffer;
}

bool Body::can_skip_rest() const {
  return !client_waits_ && on_socket_ <= limit_ && (!parser_.chunked() || parser_.is_done());
}

}  // namespace sluice
