#pragma once

#include <CL/cl.h>

#include <memory>
#include <type_traits>

#include "gpu/first_fault.h"

namespace sluice::gpu::opencl {

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};

template <typename Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using ContextHandle = Owned<cl_context, clReleaseContext>;
using QueueHandle = Owned<cl_command_queue, clReleaseCommandQueue>;
using EventHandle = Owned<cl_event, clReleaseEvent>;
using MemoryHandle = Owned<cl_mem, clReleaseMemObject>;
using ProgramHandle = Owned<cl_program, clReleaseProgram>;
using KernelHandle = Owned<cl_kernel, clReleaseKernel>;

inline FirstFault& first_fault() {
  static auto* fault = new FirstFault;  // never destroyed: tensors may outlive main
  return *fault;
}

inline std::string describe(cl_int status, const char* call) {
  return std::string(call) + " failed with OpenCL error " + std::to_string(status);
}

inline void check(cl_int status, const char* call) {
  if (status != CL_SUCCESS) throw std::runtime_error(describe(status, call));
}

// OpenCL promises nothing of a context in which a command has failed, or whose order is lost.
inline void check_ordering(cl_int status, const char* call) {
  if (status < 0) first_fault().raise(describe(status, call));
}

// For the calls that return an object, and take the place for their status last.
template <typename Handle, typename Create, typename... Arguments>
Handle create(const char* call, const Create& function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  Handle handle(function(arguments..., &status));
  check(status, call);
  return handle;
}

// For the calls that give a text: `query(size, buffer, size_needed)`.
template <typename Query>
std::string query_text(const Query& query) {
  std::size_t size = 0;
  if (query(0, nullptr, &size) != CL_SUCCESS) return "";
  std::string text(size, '\0');
  query(size, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

}  // namespace sluice::gpu::opencl
