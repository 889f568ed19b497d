#include "server/http/channel.h"

#include <algorithm>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/ssl/stream.hpp>

namespace sluice {
namespace {

namespace asio = boost::asio;

constexpr std::size_t kReadAhead = std::size_t{16} << 10U;
constexpr std::chrono::microseconds kLongestTimeForAByte{250};  // 4 kB/s
constexpr std::chrono::seconds kTransferLimitWhileDraining{10};
constexpr std::chrono::milliseconds kCloseLimit{2000};
constexpr std::chrono::milliseconds kCloseLimitWhileDraining{500};  // the daemon may have only 3 s left
constexpr std::chrono::microseconds kAwakeAfterAShortRequest{300};

}  // namespace

struct Channel::Tls {
  Tls(Socket& socket, TlsContext shared) : context(std::move(shared)), stream(socket, *context) {}

  TlsContext context;
  asio::ssl::stream<Socket&> stream;
};

Channel::Channel(Socket socket, std::shared_ptr<Client> client, TlsContext tls, Clock::duration timeout,
                 Clock::time_point& loop_awake_until)
    : socket_(std::move(socket)),
      client_(std::move(client)),
      tls_(tls ? std::make_unique<Tls>(socket_, std::move(tls)) : nullptr),
      loop_awake_until_(loop_awake_until),
      timeout_(timeout) {}

Channel::~Channel() = default;

// A transfer may stall for the timeout, and may fall that far behind the least rate.
void Channel::note_progress() {
  const Clock::time_point now = Clock::now();
  if (deadline_ == kNever) {
    transfer_began_ = now;
    transferred_ = 0;
  }
  const Clock::time_point earned =
      transfer_began_ + (kLongestTimeForAByte * static_cast<std::int64_t>(transferred_));
  deadline_ = draining_since_ ? std::min(deadline_, now + kTransferLimitWhileDraining)
                              : std::min(now, earned) + timeout_;
}

template <typename Buffer>
Task<std::size_t> Channel::read_some(Buffer buffer) {
  note_progress();
  std::size_t count = 0;
  if (tls_) {
    count = co_await tls_->stream.async_read_some(buffer);
  } else {
    count = co_await socket_.async_read_some(buffer);
  }
  transferred_ += count;
  client_->note_transfer(count);
  co_return count;
}

Task<> Channel::shake_hands() {
  if (!tls_) co_return;
  note_progress();
  co_await tls_->stream.async_handshake(asio::ssl::stream_base::server);
}

bool Channel::has_input() const {
  return buffer_.size() > 0 || socket_.available() > 0 ||
         (tls_ && SSL_has_pending(tls_->stream.native_handle()) == 1);
}

bool Channel::takes_another_request() const {
  if (!draining_since_) return true;
  return has_input() &&
         Clock::now() < *draining_since_ + kTransferLimitWhileDraining;  // or a client could never stop
}

Task<bool> Channel::await_request() {
  deadline_ = kNever;
  while (buffer_.size() == 0) {
    if (draining_since_ && !has_input()) co_return false;
    if (draining_since_) note_progress();
    idle_ = true;
    std::tuple<boost::system::error_code, std::size_t> result;
    if (tls_) {
      result = co_await tls_->stream.async_read_some(buffer_.prepare(kReadAhead), asio::as_tuple);
    } else {
      result = co_await socket_.async_read_some(buffer_.prepare(kReadAhead), asio::as_tuple);
    }
    idle_ = false;
    const auto& [error, count] = result;
    buffer_.commit(count);
    client_->note_progress();
    if (error && error != asio::error::operation_aborted) co_return false;
  }
  co_return true;
}

Task<> Channel::read_more() {
  buffer_.commit(co_await read_some(buffer_.prepare(kReadAhead)));
}

Task<> Channel::read(std::span<std::byte> destination) {
  asio::mutable_buffer rest(destination.data(), destination.size());
  const std::size_t buffered = asio::buffer_copy(rest, buffer_.data());
  buffer_.consume(buffered);
  if (buffer_.capacity() > 8 * kReadAhead) buffer_.shrink_to_fit();
  for (rest += buffered; rest.size() > 0;) rest += co_await read_some(rest);
}

Task<> Channel::discard(std::uint64_t count) {
  while (count > buffer_.size()) {
    count -= buffer_.size();
    buffer_.clear();
    co_await read_more();
  }
  buffer_.consume(count);
}

Task<> Channel::write(std::span<asio::const_buffer> parts, bool has_more) {
  is_in_a_response_ = has_more;
  for (std::size_t sent = std::exchange(sent_early_, 0);; transferred_ += sent) {
    for (; !parts.empty() && sent >= parts.front().size(); parts = parts.subspan(1))
      sent -= parts.front().size();
    if (parts.empty()) break;
    parts.front() += sent;
    note_progress();
    if (tls_) {
      sent = co_await tls_->stream.async_write_some(parts);
    } else {
      sent = co_await socket_.async_write_some(parts);
    }
    client_->note_transfer(sent);
  }
}

// Many clients read no response until they have sent the whole request, so one that still sends gets longer.
Task<> Channel::close_gently() {
  const Clock::time_point latest = Clock::now() + std::max<Clock::duration>(timeout_, kCloseLimit);
  deadline_ = Clock::now() + (draining_since_ ? kCloseLimitWhileDraining : kCloseLimit);
  if (tls_) co_await tls_->stream.async_shutdown(asio::as_tuple);
  socket_.shutdown(asio::socket_base::shutdown_send);
  buffer_.clear();
  for (boost::system::error_code error; !error;) {
    error = std::get<0>(co_await socket_.async_read_some(buffer_.prepare(kReadAhead), asio::as_tuple));
    if (!draining_since_) deadline_ = std::min(latest, Clock::now() + kCloseLimit);
  }
}

void Channel::begin_waiting(std::function<void()> on_gone) {
  deadline_ = kNever;
  on_gone_ = std::move(on_gone);
  look_for_client();
}

void Channel::keep_loop_awake() {
  loop_awake_until_ = std::chrono::steady_clock::now() + kAwakeAfterAShortRequest;
}

void Channel::note_hang_up(bool for_good) {
  sends_no_more_ = true;
  gone_ = gone_ || for_good || tls_ != nullptr;
  look_for_client();
}

// A client that closed its socket looks like one that only closed its sending side and still wants its
// answer, until it is sent something. So it gets the first byte, which all responses share, and resets if it
// is gone.
void Channel::look_for_client() {
  if (!on_gone_) return;
  if (gone_) {
    std::exchange(on_gone_, nullptr)();
  } else if (sends_no_more_ && !is_in_a_response_ && sent_early_ == 0 &&
             send(socket_.native_handle(), "H", 1, MSG_NOSIGNAL) == 1) {
    sent_early_ = 1;
  }
}

void Channel::begin_draining() {
  if (!draining_since_) draining_since_ = Clock::now();
  // Cancelling, unlike closing, spares a request whose first bytes have just arrived.
  if (idle_ && socket_.is_open()) socket_.cancel();
  if (deadline_ != kNever) note_progress();
}

// Shutting down wakes what waits on the socket, and unlike closing, leaves its descriptor ours.
void Channel::close_if_overdue(Clock::time_point now) {
  if (now < deadline_) return;
  boost::system::error_code ignored;
  socket_.shutdown(asio::socket_base::shutdown_both, ignored);
  socket_.cancel(ignored);
}

}  // namespace sluice
