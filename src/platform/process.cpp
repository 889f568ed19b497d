#include "platform/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/descriptor.h"
#include "base/error.h"

namespace sluice {

std::optional<pid_t> spawn(const std::string& program, std::vector<std::string> arguments,
                           const std::vector<int>& descriptors, const std::vector<int>& blocked_signals) {
  std::vector<char*> words;
  for (std::string& word : arguments) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  std::vector<Descriptor> copies;  // above the child's numbers, so that no move overwrites a later one
  for (const int descriptor : descriptors) {
    copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, descriptors.size() + 1));
    posix_spawn_file_actions_adddup2(&files, copies.back().get(), static_cast<int>(copies.size()));
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : blocked_signals) sigaddset(&blocked, number);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == ENOENT) return std::nullopt;
  if (error != 0) fail("cannot run {}: {}", arguments.front(), system_error_text(error));
  return child;
}

int reap(pid_t child) {
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

std::string describe_exit(int status) {
  if (status == -1) return "ended";
  if (!WIFSIGNALED(status)) return fmt::format("exited with code {}", WEXITSTATUS(status));
  const std::map<int, std::string_view> names{
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},  {SIGILL, "SIGILL"},
      {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"}, {SIGTRAP, "SIGTRAP"}};
  const auto name = names.find(WTERMSIG(status));
  return name != names.end() ? fmt::format("died of {}", name->second)
                             : fmt::format("died of signal {}", WTERMSIG(status));
}

std::vector<std::string> descendants_of(const std::string& pid) {
  std::vector<std::string> found{pid};
  for (std::size_t next = 0; next < found.size(); ++next) {
    std::error_code gone;
    for (std::filesystem::directory_iterator thread("/proc/" + found[next] + "/task", gone);
         !gone && thread != end(thread); thread.increment(gone)) {
      std::ifstream children(thread->path() / "children");
      for (std::string child; children >> child;) found.push_back(child);
    }
  }
  return {found.begin() + 1, found.end()};
}

bool has_children() {
  siginfo_t unused{};
  return waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

std::optional<ProgramResult> run_program(const std::vector<std::string>& command) {
  constexpr std::size_t kMostOutput = 2000;
  const Descriptor log(memfd_create("output", MFD_CLOEXEC));
  const std::optional<pid_t> child = spawn(command.front(), command, {log.get(), log.get()});
  if (!child) return std::nullopt;
  ProgramResult result{reap(*child) == 0, std::string(kMostOutput, '\0')};
  result.output.resize(std::max<ssize_t>(0, pread(log.get(), result.output.data(), kMostOutput, 0)));
  return result;
}

int run_in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child < 0) fail(ErrorCode::kInternal, "cannot start a process: {}", system_error_text());
  if (child > 0) return reap(child);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_DUMPABLE, 0);  // a crash here is an answer, and needs no core dump
  for (const int number : {SIGILL, SIGSEGV, SIGBUS, SIGABRT, SIGALRM}) std::signal(number, SIG_DFL);
  [&]() noexcept { work(); }();
  _exit(0);
}

}  // namespace sluice
