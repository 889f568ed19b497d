#pragma once

#include "tests/transport/double/machine.h"

namespace cuda_double {

enum class Needs : std::uint8_t {
  kNothing,
  kContext,
  kContextAndAlwaysRuns,  // what frees does so after a sticky error too, so that leaks still show
};

// Runs the body of a driver call under the lock, unless an order or a sticky error says otherwise.
template <typename Body>
CUresult enter(const char* call, Needs needs, const Body& body) {
  Machine& machine = Machine::get();
  Lock lock(machine.mutex);
  if (needs != Needs::kNothing && current_device() < 0)
    violation(std::string(call) + " without a current context");
  const int ordered = machine.ordered_result(call);
  if (ordered >= CUDA_ERROR_ILLEGAL_ADDRESS && ordered <= CUDA_ERROR_LAUNCH_FAILED &&
      ordered != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) {
    machine.sticky_error = ordered;
    machine.changed.notify_all();
  }
  if (ordered != 0) return static_cast<CUresult>(std::max(ordered, 0));
  if (needs == Needs::kContext && machine.sticky_error != 0)
    return static_cast<CUresult>(machine.sticky_error);
  if constexpr (std::is_void_v<decltype(body(machine, lock))>) {
    body(machine, lock);
    return CUDA_SUCCESS;
  } else {
    return body(machine, lock);
  }
}

inline Stream& own_stream(CUstream handle) {
  if (stream_of(handle).device != current_device()) violation("a stream is used in another device's context");
  return stream_of(handle);
}

inline void* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace cuda_double
