#pragma once

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "server/byte_budget.h"
#include "server/http/channel.h"
#include "tensor/buffer_pool.h"

namespace sluice {

using RequestParser = boost::beast::http::request_parser<boost::beast::http::string_body>;

// Gives the parser bytes from the channel until it has the header.
Task<> parse_header(Channel& channel, RequestParser& parser);

// The body of a request whose header has been parsed. A plain body is read from the socket piece by piece, so
// that each piece lands where it is needed. A chunked or compressed one is unpacked into memory first.
class Body {
 public:
  Body(Channel& channel, RequestParser& parser, std::size_t limit);

  bool has_known_encoding() const;

  // Call first. From then on the lease grows as the body arrives. A declared length that is over the limit,
  // or that the lease could never have, is refused unread.
  Task<> open(ByteBudget::Lease& lease, std::size_t limit);

  // After open, a compressed body must be unpacked. Any one thread may do that.
  bool is_packed() const;
  void unpack(std::size_t limit);

  std::uint64_t remaining() const { return unpacked_ ? unpacked_->size() - position_ : on_socket_; }

  // The next `size` bytes, in a buffer of the pool with `padding` more.
  Task<std::shared_ptr<void>> read(std::size_t size, std::size_t padding = 0,
                                   BufferPool& pool = BufferPool::global());

  // Whether skip_rest can find the next request.
  bool can_skip_rest() const;
  Task<> skip_rest() { return channel_.discard(on_socket_); }

 private:
  Task<std::string> read_whole(std::size_t limit);

  Channel& channel_;
  RequestParser& parser_;
  std::size_t limit_;  // of what is worth skipping
  std::uint64_t on_socket_;
  bool client_waits_;  // for "100 Continue"
  ByteBudget::Lease* lease_ = nullptr;
  std::optional<std::string> unpacked_;
  std::size_t position_ = 0;
};

}  // namespace sluice
