// libcudart: what the provider calls of the CUDA runtime.
#include <driver_types.h>
#include <vector_types.h>

#include <cstdio>

#include "tests/gpu/null/entry.h"

using namespace null_gpu;

namespace {

// What `kernel<<<...>>>` was given, until the kernel's host stub asks for it.
thread_local void* launch_stream = nullptr;

bool reads_device(const void* from, cudaMemcpyKind kind) {
  return kind == cudaMemcpyDefault ? place_of(from) == Place::kDevice
                                   : kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
}

bool writes_device(const void* to, cudaMemcpyKind kind) {
  return kind == cudaMemcpyDefault ? place_of(to) == Place::kDevice
                                   : kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" {

NULL_GPU_COUNTED(__cudaGetKernel)
NULL_GPU_COUNTED(__cudaRegisterFatBinaryEnd)
NULL_GPU_COUNTED(__cudaRegisterFunction)
NULL_GPU_COUNTED(__cudaRegisterVar)
NULL_GPU_COUNTED(__cudaUnregisterFatBinary)
NULL_GPU_COUNTED(cudaDeviceGetStreamPriorityRange)
NULL_GPU_COUNTED(cudaDeviceSynchronize)
NULL_GPU_COUNTED(cudaEventDestroy)
NULL_GPU_COUNTED(cudaEventQuery)
NULL_GPU_COUNTED(cudaEventRecord)
NULL_GPU_COUNTED(cudaEventRecordWithFlags)
NULL_GPU_COUNTED(cudaEventSynchronize)
NULL_GPU_COUNTED(cudaFuncSetAttribute)
NULL_GPU_COUNTED(cudaGetLastError)
NULL_GPU_COUNTED(cudaKernelSetAttributeForDevice)
NULL_GPU_COUNTED(cudaPeekAtLastError)
NULL_GPU_COUNTED(cudaSetDevice)
NULL_GPU_COUNTED(cudaStreamDestroy)
NULL_GPU_COUNTED(cudaStreamQuery)
NULL_GPU_COUNTED(cudaStreamSynchronize)
NULL_GPU_COUNTED(cudaStreamWaitEvent)
NULL_GPU_CREATES(cudaEventCreate)
NULL_GPU_CREATES(cudaEventCreateWithFlags)
NULL_GPU_CREATES(cudaStreamCreate)
NULL_GPU_CREATES(cudaStreamCreateWithFlags)
NULL_GPU_CREATES(cudaStreamCreateWithPriority)

// A graph holds nothing: work is done as it is captured, and a launch is only counted.
NULL_GPU_COUNTED(cudaStreamBeginCapture)
NULL_GPU_CREATES(cudaGraphInstantiate)
NULL_GPU_COUNTED(cudaGraphDestroy)
NULL_GPU_COUNTED(cudaGraphExecDestroy)
int cudaStreamEndCapture(void* /*stream*/, void** graph) {
  return give(graph, new_handle());
}
int cudaGraphLaunch(void* /*graph*/, void* stream) {
  return enqueue(__func__, stream);
}

// The provider links these, and no test needs them.
#define NULL_GPU_UNSUPPORTED(name) \
  int name() {                     \
    return cudaErrorNotSupported;  \
  }
NULL_GPU_UNSUPPORTED(cudaFreeAsync)
NULL_GPU_UNSUPPORTED(cudaGetDriverEntryPointByVersion)
NULL_GPU_UNSUPPORTED(cudaHostGetDevicePointer)
NULL_GPU_UNSUPPORTED(cudaHostRegister)
NULL_GPU_UNSUPPORTED(cudaHostUnregister)
NULL_GPU_UNSUPPORTED(cudaLibraryGetKernel)
NULL_GPU_UNSUPPORTED(cudaLibraryLoadData)
NULL_GPU_UNSUPPORTED(cudaLibraryUnload)
NULL_GPU_UNSUPPORTED(cudaMallocFromPoolAsync)
NULL_GPU_UNSUPPORTED(cudaMemPoolCreate)
NULL_GPU_UNSUPPORTED(cudaMemPoolDestroy)
NULL_GPU_UNSUPPORTED(cudaMemPoolGetAttribute)
NULL_GPU_UNSUPPORTED(cudaMemPoolSetAttribute)
NULL_GPU_UNSUPPORTED(cudaMemPoolTrimTo)
NULL_GPU_UNSUPPORTED(cudaMemcpyFromSymbol)
NULL_GPU_UNSUPPORTED(cudaPointerGetAttributes)

void* __cudaRegisterFatBinary() {
  return new_handle();
}
const char* cudaGetErrorName() {
  return "NULL_GPU_ERROR";
}
const char* cudaGetErrorString() {
  return "as the null GPU was told";
}
int cudaGetDevice(int* device) {
  return give(device, 0);
}
int cudaGetDeviceCount(int* devices) {
  return give(devices, 1);
}
int cudaDriverGetVersion(int* version) {
  return give(version, 13000);
}
int cudaRuntimeGetVersion(int* version) {
  return give(version, 13000);
}
int cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return give(free, *total = kMemoryBytes);
}
int cudaEventElapsedTime(float* milliseconds) {
  return give(milliseconds, 0.01F);
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) {
  return give(blocks, 2);
}
int cudaStreamIsCapturing(void* /*stream*/, cudaStreamCaptureStatus* status) {
  return give(status, cudaStreamCaptureStatusNone);
}

int cudaFuncGetAttributes(cudaFuncAttributes* attributes) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return 0;
}

int cudaGetDeviceProperties(cudaDeviceProp* device) {
  *device = {};
  std::snprintf(device->name, sizeof device->name, "%s", kName);
  device->major = 9;
  device->totalGlobalMem = kMemoryBytes;
  device->multiProcessorCount = 132;
  device->warpSize = 32;
  device->maxThreadsPerMultiProcessor = 2048;
  device->maxThreadsPerBlock = device->maxThreadsDim[0] = device->maxThreadsDim[1] = 1024;
  device->maxThreadsDim[2] = 64;
  device->maxGridSize[0] = 0x7fffffff;
  device->maxGridSize[1] = device->maxGridSize[2] = 0xffff;
  device->sharedMemPerBlock = 49152;
  device->sharedMemPerBlockOptin = 232448;
  device->sharedMemPerMultiprocessor = 233472;
  return 0;
}

int cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return give(value, 9);
    case cudaDevAttrComputeCapabilityMinor: return give(value, 0);
    case cudaDevAttrMultiProcessorCount: return give(value, 132);
    case cudaDevAttrWarpSize: return give(value, 32);
    default: return give(value, 1024);
  }
}

int cudaMalloc(void** memory, std::size_t bytes) {
  return unless_failing(call(__func__), [&] { *memory = allocate(Place::kDevice, bytes); });
}

int cudaMallocHost(void** memory, std::size_t bytes) {
  return unless_failing(call(__func__), [&] { *memory = allocate(Place::kPinned, bytes); });
}

int cudaHostAlloc(void** memory, std::size_t bytes) {
  return cudaMallocHost(memory, bytes);
}

int cudaFree(void* memory) {
  return unless_failing(call(__func__), [&] { release(memory); });
}

int cudaFreeHost(void* memory) {
  return cudaFree(memory);
}

// A real copy from pinned memory reads it later, so the host must leave that memory alone until then.
int cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, void* stream) {
  if (writes_device(to, kind) && place_of(from) == Place::kPinned) count("upload from pinned memory");
  return unless_failing(enqueue(__func__, stream),
                        [&] { copy(to, writes_device(to, kind), from, reads_device(from, kind), bytes); });
}

int cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind, nullptr);
}

int cudaMemcpy2DAsync(std::byte* to, std::size_t to_pitch, const std::byte* from, std::size_t from_pitch,
                      std::size_t width, std::size_t height, cudaMemcpyKind kind, void* stream) {
  return unless_failing(enqueue(__func__, stream), [&] {
    for (std::size_t row = 0; row < height; ++row)
      copy(to + row * to_pitch, writes_device(to, kind), from + row * from_pitch, reads_device(from, kind),
           width);
  });
}

int cudaMemsetAsync(void* device, int value, std::size_t bytes, void* stream) {
  return unless_failing(enqueue(__func__, stream), [&] { fill(device, value, bytes); });
}

int cudaMemset(void* device, int value, std::size_t bytes) {
  return cudaMemsetAsync(device, value, bytes, nullptr);
}

int cudaMemset2DAsync(std::byte* device, std::size_t pitch, int value, std::size_t width, std::size_t height,
                      void* stream) {
  return unless_failing(enqueue(__func__, stream), [&] {
    for (std::size_t row = 0; row < height; ++row) fill(device + row * pitch, value, width);
  });
}

int cudaLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  return unless_failing(enqueue(__func__, stream), [&] { function(argument); });
}

int __cudaPushCallConfiguration(dim3 /*grid*/, dim3 /*block*/, std::size_t /*shared_bytes*/, void* stream) {
  return give(&launch_stream, stream);
}

int __cudaPopCallConfiguration(dim3* /*grid*/, dim3* /*block*/, std::size_t* /*shared_bytes*/,
                               void** stream) {
  return give(stream, launch_stream);
}

int cudaLaunchKernel(const void* /*kernel*/, dim3 /*grid*/, dim3 /*block*/, void** /*arguments*/,
                     std::size_t /*shared_bytes*/, void* stream) {
  return enqueue("kernel", stream);
}

[[gnu::alias("cudaLaunchKernel")]] decltype(cudaLaunchKernel) __cudaLaunchKernel;
[[gnu::alias("cudaLaunchKernel")]] decltype(cudaLaunchKernel) cudaLaunchCooperativeKernel;

int cudaLaunchKernelExC(const cudaLaunchConfig_t* launch) {
  return enqueue("kernel", launch->stream);
}
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
