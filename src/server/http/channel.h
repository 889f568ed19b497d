#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <functional>
#include <optional>
#include <span>

#include "base/clock.h"
#include "server/client.h"
#include "server/http/tls.h"

namespace sluice {

// Naming the executor's type saves an allocation and an indirect call on each operation.
using IoExecutor = boost::asio::io_context::executor_type;
using Socket = boost::asio::basic_stream_socket<boost::asio::generic::stream_protocol, IoExecutor>;
template <typename Result = void>
using Task = boost::asio::awaitable<Result, IoExecutor>;

// A client's socket, with a read-ahead buffer and a deadline for progress. Only its loop's thread uses it.
// The operations throw boost::system::system_error when the client is gone or too slow.
class Channel {
 public:
  Channel(Socket socket, std::shared_ptr<Client> client, TlsContext tls, Clock::duration timeout,
          Clock::time_point& loop_awake_until);
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  IoExecutor executor() { return socket_.get_executor(); }
  const std::shared_ptr<Client>& client() const { return client_; }
  boost::beast::flat_buffer& buffer() { return buffer_; }

  // Performs the TLS handshake, if there is one. Call before any read or write.
  Task<> shake_hands();

  // False once the server is stopping, unless the client has already begun its next request.
  bool takes_another_request() const;

  // Waits, with no deadline, until the buffer holds the start of a request. False if none will come.
  Task<bool> await_request();

  // Reads from the socket into buffer().
  Task<> read_more();

  // Takes what the buffer has, and reads the rest straight into `destination`.
  Task<> read(std::span<std::byte> destination);
  Task<> discard(std::uint64_t count);

  // The parts are a response, or what is next of one.
  Task<> write(std::span<boost::asio::const_buffer> parts, bool has_more = false);

  // Closing with unread input would reset the connection, and could destroy the last response on its way.
  Task<> close_gently();

  // Until end_waiting, the client waits for the server with no deadline. `on_gone` is called if it hangs up.
  void begin_waiting(std::function<void()> on_gone);
  void end_waiting() { on_gone_ = nullptr; }

  // Keeps the loop polling briefly. For after a request that took less time than waking a core does.
  void keep_loop_awake();

  // Called by the loop. Without `for_good`, the client may only have closed its sending side.
  void note_hang_up(bool for_good);

  // The server is stopping: an idle channel ends now, and a transfer no longer earns time by progress.
  void begin_draining();
  void close_if_overdue(Clock::time_point now);

 private:
  struct Tls;

  template <typename Buffer>
  Task<std::size_t> read_some(Buffer buffer);
  bool has_input() const;
  void note_progress();
  void look_for_client();

  Socket socket_;
  const std::shared_ptr<Client> client_;
  std::unique_ptr<Tls> tls_;
  boost::beast::flat_buffer buffer_;

  Clock::time_point& loop_awake_until_;
  const Clock::duration timeout_;
  Clock::time_point deadline_ = kNever;
  Clock::time_point transfer_began_;
  std::uint64_t transferred_ = 0;
  bool idle_ = false;
  std::optional<Clock::time_point> draining_since_;

  std::function<void()> on_gone_;
  bool sends_no_more_ = false;
  bool gone_ = false;
  bool is_in_a_response_ = false;
  std::size_t sent_early_ = 0;  // bytes of the next response that look_for_client has sent
};

}  // namespace sluice
