#include "sites/worker/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/log.h"
#include "base/scratch_dir.h"
#include "base/text.h"
#include "base/thread.h"
#include "platform/process.h"
#include "sites/worker/serialize.h"

namespace sluice::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporaryFolder = "tmp";

struct Hello {
  fs::path folder;
  log::Level log_level = log::Level::kInfo;
  int last_descriptor = 0;
  std::string task;
};

struct TaskReply {
  std::optional<Error> error;
  std::string message;
};

Ending ending_of(int status) {
  const std::string what = describe_exit(status);
  if (!WIFSIGNALED(status)) return {Ending::Cause::kFault, what};
  switch (WTERMSIG(status)) {
    case SIGSEGV:
    case SIGBUS:
    case SIGILL:
    case SIGABRT:
    case SIGTRAP: return {Ending::Cause::kFault, what};
    case SIGFPE:
      return {Ending::Cause::kFault, what + " (an integer division by zero, or one that overflows)",
              ErrorCode::kInvalid};
    default: return {Ending::Cause::kKilled, what};
  }
}

// A client's connection would stay open for as long as a worker had inherited it.
void close_inherited_descriptors(int last_to_keep) {
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator("/proc/self/fd"), {})) {
    const int descriptor = parse_number<int>(entry.filename().string()).value_or(0);
    if (descriptor < kSocketDescriptor) continue;
    if (descriptor <= last_to_keep) {
      fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    } else if (fcntl(descriptor, F_GETFD) == 0) {  // any other was opened by this process
      close(descriptor);
    }
  }
}

[[noreturn]] void end_with_daemon(const fs::path& folder) {
  pollfd watched{kSocketDescriptor, POLLRDHUP};
  while (poll(&watched, 1, -1) <= 0) continue;
  ScratchDir::remove_all_before_exit();
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  _exit(1);
}

}  // namespace

// /proc/self/exe is this very build, even after an upgrade has replaced the file. The worker leaves the
// signals that stop or reload a service to the daemon, which may still have requests for it.
Process::Process(const std::string& model, fs::path folder, const std::string& task,
                 const std::vector<int>& files)
    : folder_(std::move(folder)) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0)
    fail(ErrorCode::kInternal, "cannot start a worker: {}", system_error_text());
  channel_ = std::make_unique<Channel>(Descriptor(sockets[0]), false);
  const Descriptor theirs(sockets[1]);
  std::vector<int> descriptors{STDERR_FILENO, STDERR_FILENO, theirs.get()};
  descriptors.insert(descriptors.end(), files.begin(), files.end());
  fs::create_directories(folder_ / kTemporaryFolder);
  const std::string hello = encode(Hello{folder_, log::level(), static_cast<int>(descriptors.size()), task});
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, nobody could learn how a worker ended
  pid_ = spawn("/proc/self/exe", {"sluice", std::string(kWorkerArgument), model}, descriptors,
               {SIGINT, SIGTERM, SIGHUP})
             .value_or(0);
  if (pid_ == 0) fail(ErrorCode::kInternal, "cannot start a worker: /proc is not mounted");
  channel_->send(hello);
}

Process::~Process() {
  end();
  std::error_code ignored;
  fs::remove_all(folder_ / kTemporaryFolder, ignored);
}

Ending Process::end() {
  if (!status_) {
    kill(pid_, SIGKILL);
    status_ = reap(pid_);
  }
  return ending_of(*status_);
}

std::string Process::await_reply(Clock::duration longest, const std::function<std::string()>& during,
                                 const std::function<bool()>& wanted) {
  try {
    for (Clock::duration waited{}; waited < longest; waited += kHeartbeatPeriod) {
      if (wanted && !wanted()) fail(ErrorCode::kCancelled, "its worker is no longer needed");
      std::optional<std::string> bytes = channel_->receive(kHeartbeatPeriod);
      if (!bytes) continue;
      auto reply = decode<TaskReply>(std::move(*bytes));
      if (reply.error) throw Error(*reply.error);
      return std::move(reply.message);
    }
  } catch (const Channel::Closed&) {
    const Ending ending = end();
    const std::string message = fmt::format("its worker {} {}", ending.what, during());
    if (ending.cause == Ending::Cause::kFault) throw Crashed(ErrorCode::kInternal, message);
    fail(ErrorCode::kCancelled, "{}", message);
  }
  end();
  throw Crashed(ErrorCode::kInternal,
                fmt::format("its worker was stuck for {:.0f} s {}; if it needs longer, raise `stuck_after`",
                            seconds_of(longest), during()));
}

void Process::await_exit() {
  try {
    channel_->receive(std::chrono::seconds(10));
  } catch (const Channel::Closed&) {
    end();
  }
}

DaemonLink::DaemonLink() {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(kSocketDescriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0)
    fail(ErrorCode::kUsage, "only `sluice serve` starts workers");
  static auto* const channel = new Channel(Descriptor(kSocketDescriptor), true);
  channel_ = channel;
  auto hello = decode<Hello>(receive());
  task_ = std::move(hello.task);
  close_inherited_descriptors(hello.last_descriptor);
  log::set_level(hello.log_level);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet
  setenv("TMPDIR", (hello.folder / kTemporaryFolder).c_str(), 1);
  prctl(PR_SET_NAME, "sluice-worker");
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // the kernel is to kill a worker, never the daemon
  std::thread watcher(end_with_daemon, hello.folder);
  name_thread(watcher.native_handle(), "daemon-watch");
  watcher.detach();
}

std::string DaemonLink::receive() {
  for (;;) {
    if (std::optional<std::string> message = channel_->receive(std::chrono::hours(1)))
      return std::move(*message);
  }
}

void DaemonLink::reply(const std::string& message) {
  channel_->send(encode(TaskReply{std::nullopt, message}));
}

void DaemonLink::reply(const Error& error) {
  channel_->send(encode(TaskReply{error}));
}

}  // namespace sluice::worker
