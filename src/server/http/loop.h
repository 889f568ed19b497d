#pragma once

#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>
#include <thread>

#include "base/descriptor.h"
#include "server/http/channel.h"
#include "server/service.h"

namespace sluice {

// A thread, and the HTTP connections that live on it. Other threads call these methods.
class Loop {
 public:
  explicit Loop(Service& service);

  void adopt(Descriptor socket, std::shared_ptr<Client> client, TlsContext tls);

  // The thread ends with its last connection. Nothing may be adopted after this.
  void drain();
  void join();

 private:
  void run();
  Task<> serve(Descriptor socket, std::shared_ptr<Client> client, TlsContext tls);
  void sweep_later();
  void watch_for_hang_ups();
  void end_if_drained();
  bool drained() const { return draining_ && channels_.empty(); }

  Service& service_;
  boost::asio::io_context context_{1};
  boost::asio::steady_timer sweeper_{context_};
  boost::asio::posix::basic_stream_descriptor<IoExecutor> hang_ups_;  // an epoll set of every channel
  std::list<Channel> channels_;
  Clock::time_point awake_until_;  // the thread polls until then, and does not sleep
  bool draining_ = false;
  std::thread thread_;
};

}  // namespace sluice
