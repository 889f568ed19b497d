#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

// The C interface between a library from TVM v0.8 to v0.19 and the program that hosts it.
namespace sluice::tvm {

// Kernels assume this alignment of every buffer, and never check. From v0.10 half would do.
inline constexpr std::size_t kAlignment = 128;

union Value {
  std::int64_t integer;
  double real;
  void* pointer;
  const char* text;
};

// What a Value holds.
inline constexpr int kIntegerCode = 0;
inline constexpr int kPointerCode = 3;
inline constexpr int kNullCode = 4;
inline constexpr int kTensorCode = 7;
inline constexpr int kTextCode = 11;
inline constexpr int kArrayCode = 13;
inline constexpr int kBoolCode = 15;

// Functions return 0, or else have left a message with the failing thread.
using Kernel = int (*)(Value* arguments, int* codes, int count, Value* result, int* result_code,
                       void* resource);

// The arguments of a call from a kernel.
struct Call {
  std::span<const Value> values;
  const int* codes;
};

// What kernels look up by name. A library keeps its address for as long as it is loaded.
using HostFunction = std::function<void(const Call&)>;

struct TaskGroup {
  void* barrier;  // opaque to kernels; holds the ThreadTeam
  std::int32_t task_count;
};

using Task = int (*)(int task, TaskGroup* group, void* closure);

}  // namespace sluice::tvm
