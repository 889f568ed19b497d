#pragma once

#include <optional>
#include <string>
#include <vector>

namespace sluice {

// Empty if it is not set.
std::string_view environment_variable(const char* name);

struct ProgramResult {
  bool succeeded = false;
  std::string output;  // the start of stdout and stderr together
};

// Runs a program from PATH, without a shell, and waits for it. Gives nothing if there is no such program.
std::optional<ProgramResult> run_program(std::vector<std::string> command);

}  // namespace sluice
