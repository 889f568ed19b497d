#pragma once

#include <filesystem>

#include "sites/worker/channel.h"
#include "sites/worker/messages.h"

// The two ends of a worker process: how the daemon starts and ends one, and how one finds its daemon.
namespace sluice::worker {

// The first argument of `sluice` in a worker.
inline constexpr std::string_view kWorkerArgument = "--worker";

// A worker crashed before it replied, or took too long.
class Crashed : public Error {
 public:
  using Error::Error;
};

// The daemon's end. One thread at a time calls it, but any may send on its channel.
class Process {
 public:
  // The worker keeps its temporary files in `folder`, and removes all of that if the daemon dies. `files`
  // become its descriptors after the socket.
  Process(const std::string& model, std::filesystem::path folder, const std::string& task,
          const std::vector<int>& files = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }
  Channel& channel() { return *channel_; }

  // Waits for what the worker passes to `DaemonLink::reply`, or throws its error. If it dies, `during` says
  // what it was doing. `wanted` is asked now and then, and can end the wait with an error.
  std::string await_reply(Clock::duration longest, const std::function<std::string()>& during,
                          const std::function<bool()>& wanted = {});

  // Gives a worker that has done its task a few seconds to end by itself.
  void await_exit();

  // Kills it, unless it has ended already, and tells how it ended.
  Ending end();

 private:
  std::filesystem::path folder_;
  std::unique_ptr<Channel> channel_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// The worker's end. Make it before any thread. From then on, the process ends when the daemon does.
class DaemonLink {
 public:
  DaemonLink();

  Channel& channel() { return *channel_; }
  const std::string& task() const { return task_; }

  // Waits for the daemon's next message.
  std::string receive();

  void reply(const std::string& message);
  void reply(const Error& error);

 private:
  Channel* channel_;  // never closed: the daemon takes that for the end of the process
  std::string task_;
};

}  // namespace sluice::worker
