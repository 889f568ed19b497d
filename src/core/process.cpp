#include "core/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/files.h"
#include "core/scratch_dir.h"

namespace sluice {
namespace {

constexpr std::size_t kMostProgramOutput = 2000;

// Returns an error number.
int spawn(pid_t& child, std::vector<std::string>& command, const std::filesystem::path& log) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;  // our threads block the signals that should end the child
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const int error = posix_spawnp(&child, words.front(), &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

std::string_view environment_variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::optional<ProgramResult> run_program(std::vector<std::string> command) {
  const ScratchDir scratch;
  const std::filesystem::path log = scratch.path() / "log";
  pid_t child = 0;
  int error = spawn(child, command, log);
  if (error == ENOENT) return std::nullopt;
  int status = 0;
  while (error == 0 && waitpid(child, &status, 0) < 0) error = errno == EINTR ? 0 : errno;
  if (error != 0) fail("cannot run {}: {}", command.front(), system_error_text(error));
  return ProgramResult{status == 0, std::string(MappedFile(log).text().substr(0, kMostProgramOutput))};
}

}  // namespace sluice
