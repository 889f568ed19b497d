#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace sluice {

// Starts a program, from PATH unless it has a folder. `descriptors` become its 1, 2, 3 and so on, and it
// starts with just `blocked_signals` blocked. Gives nothing if there is no such program.
std::optional<pid_t> spawn(const std::string& program, std::vector<std::string> arguments,
                           const std::vector<int>& descriptors, const std::vector<int>& blocked_signals = {});

// Waits for a child to end, and gives its status as waitpid does. It is -1 if the host program took it first.
int reap(pid_t child);

// How a child with that status ended, as in "died of SIGSEGV" or "exited with code 1".
std::string describe_exit(int status);

// The process's children, their children and so on.
std::vector<std::string> descendants_of(const std::string& pid);

// One system call, where `descendants_of` reads a file for each thread.
bool has_children();

struct ProgramResult {
  bool succeeded = false;
  std::string output;  // the start of stdout and stderr together
};

// Runs a program from PATH, without a shell, and waits for it. Gives nothing if there is no such program.
std::optional<ProgramResult> run_program(const std::vector<std::string>& command);

// Calls `work` in a copy of this process, and gives that one's status. Other threads are not copied, so
// `work` must take no lock but the C library's.
int run_in_child(const std::function<void()>& work);

}  // namespace sluice
