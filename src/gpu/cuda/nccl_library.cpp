#include "gpu/cuda/nccl_library.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "gpu/cuda/environment.h"

namespace sluice::gpu::cuda {
namespace {

// A program that has loaded NCCL itself may use it between hosts, so its settings are left alone.
void* open_nccl() {
  constexpr const char* kName = "libnccl.so.2";
  if (void* loaded = dlopen(kName, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  keep_nccl_on_loopback();
  if (void* library = dlopen(kName, RTLD_NOW | RTLD_LOCAL)) return library;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is per thread
  throw std::runtime_error("NCCL is not installed (" + std::string(dlerror()) + ")");
}

NcclLibrary load_nccl() {
  void* const library = open_nccl();
  const auto find = [library]<typename Function>(Function& function, const std::string& name) {
    function = reinterpret_cast<Function>(dlsym(library, name.c_str()));
    if (function == nullptr) throw std::runtime_error("this NCCL lacks " + name + "; install 2.14 or later");
  };
  NcclLibrary nccl{};
  find(nccl.error_string, "ncclGetErrorString");
  find(nccl.unique_id, "ncclGetUniqueId");
  find(nccl.init_rank, "ncclCommInitRankConfig");
  find(nccl.async_error, "ncclCommGetAsyncError");
  find(nccl.abort, "ncclCommAbort");
  find(nccl.group_start, "ncclGroupStart");
  find(nccl.group_end, "ncclGroupEnd");
  find(nccl.send, "ncclSend");
  find(nccl.receive, "ncclRecv");
  return nccl;
}

}  // namespace

const NcclLibrary& NcclLibrary::get() {
  static const NcclLibrary nccl = load_nccl();
  return nccl;
}

}  // namespace sluice::gpu::cuda
