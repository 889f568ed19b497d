#pragma once

#include <cstdint>
#include <fstream>
#include <iostream>
#include <string>

// What the timed programs of `make bench` share. They link nothing of Sluice's internals.
namespace bench {

inline std::uint64_t peak_memory_bytes() {
  std::ifstream status("/proc/self/status");
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kibibytes;
  return kibibytes * 1024;
}

// One JSON object. `more` has further members, each after a comma.
inline void print_result(double throughput, const std::string& more = "") {
  std::cout << R"({"throughput": )" << throughput << R"(, "peak_memory_bytes": )" << peak_memory_bytes()
            << more << "}\n";
}

inline int run_main(int (*program)(int, char**), int argc, char** argv) {
  try {
    return program(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace bench
