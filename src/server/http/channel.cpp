#include "server/http/channel.h"

#include <algorithm>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/deferred.hpp>

namespace sluice {
namespace {

namespace asio = boost::asio;

constexpr std::size_t kReadAhead = std::size_t{16} << 10U;
constexpr std::chrono::seconds kStallLimit{60};
constexpr std::chrono::seconds kTransferLimitWhileDraining{10};
constexpr std::chrono::seconds kCloseLimit{2};

}  // namespace

Channel::Channel(Socket socket) : socket_(std::move(socket)) {
  boost::system::error_code ignored;  // a socket that is already dead fails its first read too
  socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
  socket_.set_option(asio::socket_base::keep_alive(true), ignored);  // finds idle clients that have vanished
}

void Channel::note_progress() {
  const Clock::time_point now = Clock::now();
  deadline_ = draining_since_ ? std::min(deadline_, now + kTransferLimitWhileDraining) : now + kStallLimit;
}

bool Channel::takes_another_request() const {
  if (!draining_since_) return true;
  const bool begun = buffer_.size() > 0 || socket_.available() > 0;
  return begun &&
         Clock::now() < *draining_since_ + kTransferLimitWhileDraining;  // or a client could never stop
}

Task<bool> Channel::await_request() {
  suspend_deadline();
  while (buffer_.size() == 0) {
    if (draining_since_ && socket_.available() == 0) co_return false;
    idle_ = true;
    const auto [error, count] = co_await socket_.async_read_some(buffer_.prepare(kReadAhead), asio::as_tuple);
    idle_ = false;
    buffer_.commit(count);
    if (error && error != asio::error::operation_aborted) co_return false;
  }
  co_return true;
}

Task<> Channel::read_more() {
  note_progress();
  buffer_.commit(co_await socket_.async_read_some(buffer_.prepare(kReadAhead)));
}

Task<> Channel::read(std::span<std::byte> destination) {
  asio::mutable_buffer rest(destination.data(), destination.size());
  const std::size_t buffered = asio::buffer_copy(rest, buffer_.data());
  buffer_.consume(buffered);
  for (rest += buffered; rest.size() > 0;) {
    note_progress();
    rest += co_await socket_.async_read_some(rest);
  }
}

Task<> Channel::discard(std::uint64_t count) {
  while (count > buffer_.size()) {
    count -= buffer_.size();
    buffer_.clear();
    co_await read_more();
  }
  buffer_.consume(count);
}

Task<> Channel::write(std::span<asio::const_buffer> parts) {
  while (!parts.empty()) {
    note_progress();
    std::size_t sent = co_await socket_.async_write_some(parts);
    for (; !parts.empty() && sent >= parts.front().size(); parts = parts.subspan(1)) {
      sent -= parts.front().size();
    }
    if (!parts.empty()) parts.front() += sent;
  }
}

Task<> Channel::close_gently() {
  socket_.shutdown(asio::socket_base::shutdown_send);
  deadline_ = Clock::now() + kCloseLimit;
  buffer_.clear();
  for (boost::system::error_code error; !error;) {
    error = std::get<0>(co_await socket_.async_read_some(buffer_.prepare(kReadAhead), asio::as_tuple));
  }
}

void Channel::begin_draining() {
  if (!draining_since_) draining_since_ = Clock::now();
  // Cancelling, unlike closing, spares a request whose first bytes have just arrived.
  if (idle_ && socket_.is_open()) socket_.cancel();
  if (deadline_ != Clock::time_point::max()) note_progress();
}

void Channel::close_if_overdue(Clock::time_point now) {
  if (now >= deadline_) socket_.close();
}

}  // namespace sluice
