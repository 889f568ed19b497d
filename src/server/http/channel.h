#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <chrono>
#include <optional>
#include <span>

namespace sluice {

// Naming the executor's type saves an allocation and an indirect call on each operation.
using IoExecutor = boost::asio::io_context::executor_type;
using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, IoExecutor>;
template <typename Result = void>
using Task = boost::asio::awaitable<Result, IoExecutor>;

// A client's socket, with a read-ahead buffer and a deadline for progress. Only its loop's thread uses it.
// The operations throw boost::system::system_error when the client is gone or too slow.
class Channel {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Channel(Socket socket);

  IoExecutor executor() { return socket_.get_executor(); }
  boost::beast::flat_buffer& buffer() { return buffer_; }

  // False once the server is stopping, unless the client has already begun its next request.
  bool takes_another_request() const;

  // Waits, with no deadline, until the buffer holds the start of a request. False if none will come.
  Task<bool> await_request();

  // Adds to the buffer.
  Task<> read_more();

  // Takes what the buffer has, and reads the rest straight into `destination`.
  Task<> read(std::span<std::byte> destination);
  Task<> discard(std::uint64_t count);
  Task<> write(std::span<boost::asio::const_buffer> parts);

  // Closing with unread input would reset the connection, and could destroy the last response on its way.
  Task<> close_gently();

  // The server is stopping: an idle channel ends now, and a transfer no longer earns time by progress.
  void begin_draining();
  void close_if_overdue(Clock::time_point now);
  void suspend_deadline() { deadline_ = Clock::time_point::max(); }

 private:
  void note_progress();

  Socket socket_;
  boost::beast::flat_buffer buffer_;
  Clock::time_point deadline_ = Clock::time_point::max();
  bool idle_ = false;
  std::optional<Clock::time_point> draining_since_;
};

}  // namespace sluice
