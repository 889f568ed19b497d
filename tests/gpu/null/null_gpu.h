#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// A GPU that computes nothing, for ONNX Runtime's real CUDA provider to run on. It stands in for the driver,
// the CUDA runtime, cuBLAS and cuDNN. Copies happen at once, kernels do nothing, and calls are counted. That
// shows what the provider's host side does, and nothing of arithmetic or speed.
//
// $NULL_GPU_COUNTS names a file that holds the counts at every moment, as records of 56 bytes of name and a
// 64-bit number. $NULL_GPU_FAIL, such as "cudaMalloc 2 5", makes a call fail with a code after so many more.
namespace null_gpu {

inline constexpr std::size_t kMemoryBytes = std::size_t{80} << 30U;
inline constexpr const char* kName = "null H100";

void count(std::string_view name, std::int64_t amount = 1);

// Counts a call, and returns its result: 0 unless it was told to fail.
int call(std::string_view name);

// The same for a call that gives the device work. Work on stream 0 is also counted as "stream 0".
int enqueue(std::string_view name, const void* stream);

// A distinct handle, for an object without state.
void* new_handle();

enum class Place : std::uint8_t { kPageable, kPinned, kDevice };

// A device address is no valid address, so the process dies if the host touches it. The bytes in use are
// counted as "device bytes" and "pinned bytes".
void* allocate(Place place, std::size_t bytes);
void release(void* memory);
Place place_of(const void* address);

// Both end the process if a range is not inside one allocation, or lies on the wrong side.
void copy(void* to, bool to_device, const void* from, bool from_device, std::size_t bytes);
void fill(void* device, int value, std::size_t bytes);

}  // namespace null_gpu
