#include "server/http/http_server.h"

#include <algorithm>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>
#include <thread>

#include "core/log.h"
#include "core/machine.h"
#include "core/text.h"
#include "core/thread.h"
#include "server/http/connection.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

constexpr std::size_t kMostLoops = 8;
constexpr std::chrono::seconds kSweepPeriod{1};
constexpr std::chrono::milliseconds kAcceptBackoff{100};

// A thread, and the connections that live on it. Other threads may only call adopt, drain and join.
class Loop {
 public:
  Loop(const ModelSet& models, std::size_t max_body) : models_(models), max_body_(max_body) {
    sweep_later();
    thread_ = std::thread([this] { context_.run(); });
    name_thread(thread_.native_handle(), "http");
  }

  IoExecutor executor() { return context_.get_executor(); }

  // The socket must belong to this loop's executor.
  void adopt(Socket socket) { asio::co_spawn(executor(), serve(std::move(socket)), asio::detached); }

  // The thread ends with its last connection.
  void drain() {
    asio::post(context_, [this] {
      draining_ = true;
      for (Channel& channel : channels_) channel.begin_draining();
      if (channels_.empty()) sweeper_.cancel();
    });
  }

  void join() {
    if (thread_.joinable()) thread_.join();
  }

 private:
  Task<> serve(Socket socket) {
    const auto channel = channels_.emplace(channels_.end(), std::move(socket));
    if (draining_) channel->begin_draining();
    try {
      co_await serve_connection(*channel, models_, max_body_);
    } catch (const std::exception& error) {
      log::debug("a connection ended early: {}", error.what());
    }
    channels_.erase(channel);
    if (draining_ && channels_.empty()) sweeper_.cancel();
  }

  // One timer for all connections is cheaper than arming one for each read and write.
  void sweep_later() {
    sweeper_.expires_after(kSweepPeriod);
    sweeper_.async_wait([this](boost::system::error_code /*cancelled*/) {
      const auto now = Channel::Clock::now();
      for (Channel& channel : channels_) channel.close_if_overdue(now);
      if (!draining_ || !channels_.empty()) sweep_later();
    });
  }

  const ModelSet& models_;
  std::size_t max_body_;
  asio::io_context context_{1};
  asio::steady_timer sweeper_{context_};
  std::list<Channel> channels_;
  bool draining_ = false;
  std::thread thread_;
};

}  // namespace

// Accepts on a thread of its own, and deals the connections out to the loops in turn.
class HttpServer::Implementation {
 public:
  explicit Implementation(HttpOptions options) : options_(std::move(options)) {
    or_explain([&] {
      const ListenAddress& wanted = options_.address;
      const tcp::endpoint endpoint =
          *tcp::resolver(context_).resolve(wanted.host, std::to_string(wanted.port)).begin();
      acceptor_.open(endpoint.protocol());
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      acceptor_.bind(endpoint);
      bound_ = acceptor_.local_endpoint();
    });
  }

  std::string address() const {
    const std::string host = bound_.address().to_string();
    return fmt::format("{}:{}", bound_.address().is_v6() ? "[" + host + "]" : host, bound_.port());
  }

  void start(const ModelSet& models) {
    or_explain([&] { acceptor_.listen(); });
    acceptor_.non_blocking(true);
    while (loops_.size() < std::min(usable_cpus().size(), kMostLoops)) {
      loops_.emplace_back(models, options_.max_body);
    }
    asio::co_spawn(context_.get_executor(), accept(), asio::detached);
    thread_ = std::thread([this] { context_.run(); });
    name_thread(thread_.native_handle(), "accept");
  }

  void stop() {
    if (thread_.joinable()) {
      asio::post(context_, [this] {
        stopping_ = true;
        accept_waiting_clients();  // they may have sent a request already
        acceptor_.close();
      });
      thread_.join();
    }
    for (Loop& loop : loops_) loop.drain();
    for (Loop& loop : loops_) loop.join();
  }

 private:
  template <typename Action>
  void or_explain(const Action& action) const {
    try {
      action();
    } catch (const boost::system::system_error& error) {
      fail("cannot listen on {}:{}: {}; choose another address", printable(options_.address.host),
           options_.address.port, error.code().message());
    }
  }

  Task<> accept() {
    asio::steady_timer pause(context_);
    for (bool warned = false; !stopping_;) {
      const boost::system::error_code error = accept_waiting_clients();
      if (error == asio::error::would_block) {
        warned = false;
        co_await acceptor_.async_wait(tcp::acceptor::wait_read, asio::as_tuple);
      } else {  // out of descriptors, most likely; the clients wait in the backlog
        if (!std::exchange(warned, true)) log::warning("cannot accept a connection: {}", error.message());
        pause.expires_after(kAcceptBackoff);
        co_await pause.async_wait(asio::as_tuple);
      }
    }
  }

  // Returns why it stopped.
  boost::system::error_code accept_waiting_clients() {
    while (true) {
      Loop& loop = loops_[accepted_ % loops_.size()];
      boost::system::error_code error;
      Socket socket = acceptor_.accept(loop.executor(), error);
      if (error == asio::error::connection_aborted) continue;
      if (error) return error;
      loop.adopt(std::move(socket));
      ++accepted_;
    }
  }

  HttpOptions options_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  tcp::endpoint bound_;
  std::deque<Loop> loops_;
  std::size_t accepted_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

ListenAddress ListenAddress::parse(std::string_view text) {
  text = trim(text);
  if (text.starts_with("http://")) text.remove_prefix(std::string_view("http://").size());
  const std::size_t colon = text.rfind(':');
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (!port) fail("{} is not an address; write it like 127.0.0.1:8000", quote(text));
  std::string_view host = colon == std::string_view::npos ? "" : text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return host.empty() ? ListenAddress{.port = *port} : ListenAddress{std::string(host), *port};
}

HttpServer::HttpServer(const HttpOptions& options)
    : implementation_(std::make_unique<Implementation>(options)) {}

// If the threads cannot be stopped, terminating is all that is left.
// NOLINTNEXTLINE(bugprone-exception-escape)
HttpServer::~HttpServer() {
  stop();
}

std::string HttpServer::address() const {
  return implementation_->address();
}

void HttpServer::start(const ModelSet& models) {
  implementation_->start(models);
}

void HttpServer::stop() {
  implementation_->stop();
}

}  // namespace sluice
