#include "server/http/loop.h"

#include <sys/epoll.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/post.hpp>

#include "base/log.h"
#include "base/thread.h"
#include "server/http/connection.h"

namespace sluice {

namespace asio = boost::asio;

Loop::Loop(Service& service)
    : service_(service), hang_ups_(context_.get_executor(), epoll_create1(EPOLL_CLOEXEC)) {
  sweep_later();
  watch_for_hang_ups();
  thread_ = std::thread([this] { run(); });
  name_thread(thread_.native_handle(), "http");
}

void Loop::run() {
  while (context_.run_one() > 0) {
    while (std::chrono::steady_clock::now() < awake_until_) {  // not Clock, which a test may have stopped
      if (context_.poll() == 0) std::this_thread::yield();
    }
  }
}

void Loop::adopt(Descriptor socket, std::shared_ptr<Client> client, TlsContext tls) {
  asio::co_spawn(context_.get_executor(), serve(std::move(socket), std::move(client), std::move(tls)),
                 asio::detached);
}

void Loop::drain() {
  asio::post(context_, [this] {
    draining_ = true;
    for (Channel& channel : channels_) channel.begin_draining();
    end_if_drained();
  });
}

void Loop::join() {
  if (thread_.joinable()) thread_.join();
}

void Loop::end_if_drained() {
  if (!drained()) return;
  sweeper_.cancel();
  hang_ups_.cancel();
}

Task<> Loop::serve(Descriptor socket, std::shared_ptr<Client> client, TlsContext tls) {
  Socket stream(context_.get_executor(), asio::generic::stream_protocol(AF_UNSPEC, 0), socket.get());
  const int descriptor = socket.release();
  const auto channel = channels_.emplace(channels_.end(), std::move(stream), std::move(client),
                                         std::move(tls), service_.limits().client_timeout, awake_until_);
  epoll_event interest{.events = EPOLLRDHUP | EPOLLET, .data = {.ptr = &*channel}};
  epoll_ctl(hang_ups_.native_handle(), EPOLL_CTL_ADD, descriptor, &interest);
  if (draining_) channel->begin_draining();
  try {
    co_await serve_connection(*channel, service_);
  } catch (const std::exception& error) {
    log::debug("a connection ended early: {}", error.what());
  }
  epoll_ctl(hang_ups_.native_handle(), EPOLL_CTL_DEL, descriptor, nullptr);
  channels_.erase(channel);
  end_if_drained();
}

// One timer for all connections is cheaper than arming one for each read and write.
void Loop::sweep_later() {
  sweeper_.expires_after(std::chrono::seconds(1));
  sweeper_.async_wait([this](boost::system::error_code /*cancelled*/) {
    const Clock::time_point now = Clock::now();
    for (Channel& channel : channels_) channel.close_if_overdue(now);
    if (!drained()) sweep_later();
  });
}

// One standing watch for all connections costs a request nothing.
void Loop::watch_for_hang_ups() {
  hang_ups_.async_wait(
      asio::posix::descriptor_base::wait_read, [this](boost::system::error_code /*cancelled*/) {
        for (epoll_event event{}; epoll_wait(hang_ups_.native_handle(), &event, 1, 0) == 1;) {
          static_cast<Channel*>(event.data.ptr)->note_hang_up((event.events & (EPOLLHUP | EPOLLERR)) != 0);
        }
        if (!drained()) watch_for_hang_ups();
      });
}

}  // namespace sluice
