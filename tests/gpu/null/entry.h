#pragma once

#include <type_traits>

#include "tests/gpu/null/null_gpu.h"

// The stand-ins have plain types in place of the toolkit's, and list only the parameters that they read or
// that come before those. The calling convention lets a caller pass more.

// Defines a call that is counted and does nothing else.
#define NULL_GPU_COUNTED(name)    \
  int name() {                    \
    return null_gpu::call(#name); \
  }

// Defines a call that also gives a new handle through its first parameter.
#define NULL_GPU_CREATES(name)        \
  int name(void** handle) {           \
    *handle = null_gpu::new_handle(); \
    return null_gpu::call(#name);     \
  }

namespace null_gpu {

// Runs the body of a call, unless it was told to fail.
template <typename Body>
int unless_failing(int result, const Body& body) {
  if (result == 0) body();
  return result;
}

// Sets a call's result parameter, and succeeds.
template <typename Value>
int give(Value* result, std::type_identity_t<Value> value) {
  *result = value;
  return 0;
}

}  // namespace null_gpu
