#pragma once

#include <boost/asio/append.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include "server/http/channel.h"

namespace sluice {

// Calls `start` with a callback for any thread. Its call resumes the coroutine on the connection's own
// thread.
template <typename... Result, typename Start>
auto await_callback(const IoExecutor& executor, const Start& start) {
  namespace asio = boost::asio;
  const auto initiate = [executor, &start]<typename Handler>(Handler handler) {
    start([work = asio::make_work_guard(executor),
           shared = std::make_shared<Handler>(std::move(handler))](Result... result) {
      asio::post(work.get_executor(), asio::append(std::move(*shared), std::move(result)...));
    });
  };
  return asio::async_initiate<const asio::deferred_t&, void(Result...)>(initiate, asio::deferred);
}

}  // namespace sluice
