#include "engines/tvm/host/services.h"

#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "base/text.h"
#include "engines/tvm/host/gpu_host.h"
#include "engines/tvm/host/last_error.h"
#include "engines/tvm/host/sorting.h"
#include "engines/tvm/host/thread_team.h"
#include "engines/tvm/host/workspace.h"
#include "tensor/data_type.h"

namespace sluice::tvm {
namespace {

// No exception may pass through a kernel.
template <typename Function>
int status_of(const Function& function) noexcept {
  try {
    function();
    return 0;
  } catch (const std::exception& error) {
    last_error() = error.what();
    return -1;
  }
}

void set_last_error(const char* message) {
  last_error() = message;
}

void* allocate_workspace(int device_type, int /*id*/, std::uint64_t bytes, int /*code*/, int /*bits*/) {
  void* buffer = nullptr;
  status_of([&] {
    buffer = device_type == kDLCPU ? Workspace::of_this_thread().allocate(bytes)
                                   : GpuHost::current().allocate_workspace(bytes);
  });
  return buffer;
}

void* allocate_zeroed_workspace(int device_type, int id, std::uint64_t bytes, int code, int bits) {
  void* const buffer = allocate_workspace(device_type, id, bytes, code, bits);
  if (buffer != nullptr && device_type == kDLCPU) std::memset(buffer, 0, bytes);
  return buffer;
}

int free_workspace(int device_type, int /*id*/, void* buffer) {
  return status_of([&] {
    const bool held = device_type == kDLCPU ? Workspace::of_this_thread().free(buffer)
                                            : GpuHost::current().free_workspace(buffer);
    if (!held) fail("it frees a workspace that it does not hold");
  });
}

// Tasks read their count from their group, so the count that the kernel asks for can be ignored.
int launch_tasks(Task task, void* closure, int /*task_count*/) {
  return ThreadTeam::launch(task, closure);
}

int wait_at_barrier(int /*task*/, TaskGroup* group) {
  return ThreadTeam::barrier(*group);
}

// The driver's calls name their device, so there is none to set.
void set_device(const Call& /*type and id*/) {
  GpuHost::current();
}

const HostFunction* find_host_function(std::string_view name) {
  static const HostFunction device_setter = set_device;
  const HostFunction* const sort = find_sort(name);
  return name == "__tvm_set_device" ? &device_setter : sort;
}

int find_function(void* /*module*/, const char* name, const HostFunction** handle) {
  return status_of([&] {
    *handle = find_host_function(name);
    if (*handle == nullptr) *handle = GpuHost::find_kernel(name);
    if (*handle == nullptr)
      fail("it calls {}, which Sluice does not supply; compile without that library", quote(name));
  });
}

int call_function(const HostFunction* handle, Value* values, int* codes, int count, Value* result,
                  int* result_code) {
  // Kernels share a handle through a plain variable. A lookup orders this call after the handle's making.
  find_host_function("");
  result->integer = 0;
  *result_code = kNullCode;
  return status_of([&] { (*handle)({{values, static_cast<std::size_t>(count)}, codes}); });
}

int run_once(void** flag, int (*function)(void*), void* data, int /*bytes*/) {
  static std::recursive_mutex mutex;
  const std::scoped_lock lock(mutex);
  if (*flag != nullptr) return 0;
  *flag = static_cast<void*>(flag);
  return function(data);
}

// A system library exports its functions as well, so there is nothing to keep.
int register_symbol(const char* /*name*/, void* /*address*/) {
  return 0;
}

std::uint16_t float_to_half_bits(float value) {
  return std::bit_cast<std::uint16_t>(static_cast<Float16>(value));
}

float half_bits_to_float(std::uint16_t bits) {
  return std::bit_cast<Float16>(bits);
}

float half_to_float(Float16 value) {
  return value;
}

#ifdef __x86_64__
// Under the same names, code from LLVM 15 on expects a half in XMM0, and older code in AX. This is returned
// in both.
struct ReturnedHalf {
  explicit ReturnedHalf(Float16 value) : bits(std::bit_cast<std::uint16_t>(value)), half(value) {}

  std::uint64_t bits;
  Float16 half;
};
#else
using ReturnedHalf = Float16;
#endif

template <typename Wide>
ReturnedHalf narrow_to_half(Wide value) {
  return ReturnedHalf(static_cast<Float16>(value));
}

template <typename Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* find_service(std::string_view name, bool is_aot) {
  if (is_aot && name == "TVMBackendAllocWorkspace") return address_of(allocate_zeroed_workspace);
  static const std::map<std::string_view, void*> services{
      {"TVMAPISetLastError", address_of(set_last_error)},
      {"TVMBackendAllocWorkspace", address_of(allocate_workspace)},
      {"TVMBackendFreeWorkspace", address_of(free_workspace)},
      {"TVMBackendParallelLaunch", address_of(launch_tasks)},
      {"TVMBackendParallelBarrier", address_of(wait_at_barrier)},
      {"TVMBackendGetFuncFromEnv", address_of(find_function)},
      {"TVMFuncCall", address_of(call_function)},
      {"TVMBackendRunOnce", address_of(run_once)},
      {"TVMBackendRegisterSystemLibSymbol", address_of(register_symbol)},
      {"__gnu_f2h_ieee", address_of(float_to_half_bits)},
      {"__gnu_h2f_ieee", address_of(half_bits_to_float)},
      {"__extendhfsf2", address_of(half_to_float)},
      {"__truncsfhf2", address_of(narrow_to_half<float>)},
      {"__truncdfhf2", address_of(narrow_to_half<double>)}};
  const auto found = services.find(name);
  return found != services.end() ? found->second : nullptr;
}

}  // namespace sluice::tvm
