#pragma once

#include <array>

// The double cannot run PTX. For a kernel NAME it calls `NAME_twin`, once for each thread, in the library
// that a line "// twin: PATH" of the PTX names, or else in the program.
struct TwinCall {
  void** arguments;  // each points at a value, with device addresses made real
  std::array<unsigned, 3> block_index;
  std::array<unsigned, 3> thread_index;
  std::array<unsigned, 3> block_size;
};

using Twin = void (*)(const TwinCall&);
