// Devices, contexts, memory and copies. The parameters have the names that cuda.h gives them.
// NOLINTBEGIN(readability-identifier-naming)
#include <sys/mman.h>

#include <array>
#include <cstring>

#include "tests/transport/double/entry.h"

using namespace cuda_double;

struct CUctx_st {
  std::set<int> peers;
};

namespace {

std::array<CUctx_st, 8> contexts;

int device_of(CUcontext context) {
  return static_cast<int>(context - contexts.data());
}

std::size_t used_bytes(const Machine& machine) {
  std::size_t bytes = 0;
  for (const auto& [start, allocation] : machine.allocations)
    bytes += allocation.device == current_device() ? allocation.bytes : 0;
  return bytes;
}

void require_no_half_launch(const Machine& machine) {
  if (machine.unlaunched_halves > 0) violation("memory is allocated or freed between NCCL's two launches");
}

// Each allocation is followed by a page that belongs to none.
void* allocate(Machine& machine, int device, std::size_t bytes) {
  if (bytes == 0) violation("an allocation is empty");
  require_no_half_launch(machine);
  void* start = mmap(nullptr, bytes + 4096, device < 0 ? PROT_READ | PROT_WRITE : PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  machine.allocations[static_cast<std::byte*>(start)] = {
      device, bytes, std::vector(device < 0 ? 0 : bytes, std::byte{0xff})};
  ++machine.live["allocations"];
  machine.log(R"("call": "allocate", "bytes": )" + std::to_string(bytes));
  return start;
}

void release(Machine& machine, void* start) {
  require_no_half_launch(machine);
  const auto freed = machine.allocations.extract(static_cast<std::byte*>(start));
  if (freed.empty()) violation("memory is freed that is not allocated");
  munmap(start, freed.mapped().bytes + 4096);
  --machine.live["allocations"];
}

// Without a device, memory is the host's.
void enqueue_copy(const char* kind, CUstream stream, const void* to, std::optional<int> to_device,
                  const void* from, std::optional<int> from_device, std::size_t bytes) {
  Machine& machine = Machine::get();
  machine.log(std::string(R"("call": ")") + kind + R"(", "bytes": )" + std::to_string(bytes) +
              R"(, "stream": )" + std::to_string(stream_of(stream).id));
  const bool zeros =
      to_device && from_device && to_device != from_device && machine.flags.contains("bad-peer");
  own_stream(stream).enqueue([=](const Work& work) {
    std::byte* const place = work.write(to, bytes, to_device);
    std::memcpy(place, work.read(from, bytes, from_device), bytes);
    if (zeros) std::memset(place, 0, bytes);
  });
}

}  // namespace

CUresult cuGetErrorString(CUresult /*error*/, const char** pStr) {
  *pStr = "as the double says";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned /*Flags*/) {
  return enter(__func__, Needs::kNothing, [&](Machine& machine, Lock&) {
    return machine.devices > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return enter(__func__, Needs::kNothing, [&](Machine& machine, Lock&) { *count = machine.devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return enter(__func__, Needs::kNothing, [&](Machine& machine, Lock&) {
    *device = ordinal;
    return ordinal >= 0 && ordinal < machine.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
  });
}

CUresult cuDeviceGetName(char* name, int len, CUdevice /*dev*/) {
  std::strncpy(name, "CUDA double", len);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*dev*/) {
  return enter("cuDeviceTotalMem", Needs::kNothing,
               [&](Machine& machine, Lock&) { *bytes = machine.memory; });
}

CUresult cuDeviceCanAccessPeer(int* canAccessPeer, CUdevice dev, CUdevice peerDev) {
  return enter(__func__, Needs::kNothing, [&](Machine& machine, Lock&) {
    *canAccessPeer = dev != peerDev && !machine.flags.contains("no-peer") ? 1 : 0;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  return enter(__func__, Needs::kNothing, [&](Machine& machine, Lock&) {
    *pctx = &contexts.at(dev);
    ++machine.live["contexts of device " + std::to_string(dev)];
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  return enter("cuDevicePrimaryCtxRelease", Needs::kNothing, [&](Machine& machine, Lock&) {
    if (--machine.live["contexts of device " + std::to_string(dev)] > 0) return;
    contexts.at(dev).peers.clear();
    for (CUctx_st& other : contexts) other.peers.erase(dev);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* /*mode*/) {
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  return enter(__func__, Needs::kNothing, [&](Machine&, Lock&) { current_device() = device_of(ctx); });
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned /*Flags*/) {
  return enter(__func__, Needs::kContext, [&](Machine& machine, Lock&) {
    if (machine.flags.contains("no-peer")) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    return contexts.at(current_device()).peers.insert(device_of(peerContext)).second
               ? CUDA_SUCCESS
               : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return enter("cuMemGetInfo", Needs::kContext, [&](Machine& machine, Lock&) {
    *total = machine.memory;
    *free = machine.memory - std::min(machine.memory, used_bytes(machine));
  });
}

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize) {
  return enter("cuMemAlloc", Needs::kContext, [&](Machine& machine, Lock&) {
    if (used_bytes(machine) + bytesize > machine.memory) return CUDA_ERROR_OUT_OF_MEMORY;
    *dptr = reinterpret_cast<CUdeviceptr>(allocate(machine, current_device(), bytesize));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** pp, size_t bytesize, unsigned Flags) {
  if ((Flags & CU_MEMHOSTALLOC_PORTABLE) == 0) violation("memory is pinned for one device only");
  return enter(__func__, Needs::kContext,
               [&](Machine& machine, Lock&) { *pp = allocate(machine, -1, bytesize); });
}

CUresult cuMemFree(CUdeviceptr dptr) {
  return enter("cuMemFree", Needs::kContextAndAlwaysRuns,
               [&](Machine& machine, Lock&) { release(machine, pointer_to(dptr)); });
}

CUresult cuMemFreeHost(void* p) {
  return enter(__func__, Needs::kContextAndAlwaysRuns, [&](Machine& machine, Lock&) { release(machine, p); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void* srcHost, size_t ByteCount, CUstream hStream) {
  return enter("cuMemcpyHtoDAsync", Needs::kContext, [&](Machine&, Lock&) {
    enqueue_copy("upload", hStream, pointer_to(dstDevice), current_device(), srcHost, {}, ByteCount);
  });
}

CUresult cuMemcpyDtoHAsync(void* dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  return enter("cuMemcpyDtoHAsync", Needs::kContext, [&](Machine&, Lock&) {
    enqueue_copy("download", hStream, dstHost, {}, pointer_to(srcDevice), current_device(), ByteCount);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  return enter("cuMemcpyDtoDAsync", Needs::kContext, [&](Machine&, Lock&) {
    enqueue_copy("copy", hStream, pointer_to(dstDevice), current_device(), pointer_to(srcDevice),
                 current_device(), ByteCount);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream) {
  return enter("cuMemcpyPeerAsync", Needs::kContext, [&](Machine&, Lock&) {
    if (!dstContext->peers.contains(device_of(srcContext)))
      violation("a peer copy would pass through the host");
    enqueue_copy("peer", hStream, pointer_to(dstDevice), device_of(dstContext), pointer_to(srcDevice),
                 device_of(srcContext), ByteCount);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
  return enter("cuMemsetD8Async", Needs::kContext, [&](Machine&, Lock&) {
    own_stream(hStream).enqueue(
        [=](const Work& work) { std::memset(work.write(pointer_to(dstDevice), N, work.device), uc, N); });
  });
}
// NOLINTEND(readability-identifier-naming)
