#include "gpu/opencl/context.h"

#include <atomic>

#include "gpu/opencl/queue.h"

namespace sluice::gpu::opencl {
namespace {

constexpr std::size_t kLongestBuildLog = 1000;

class ClProgram final : public Program {
 public:
  ClProgram(cl_context context, cl_device_id device, std::string_view source) {
    const char* text = source.data();
    const std::size_t size = source.size();
    handle_ = create<ProgramHandle>("clCreateProgramWithSource", clCreateProgramWithSource, context, 1, &text,
                                    &size);
    if (clBuildProgram(handle_.get(), 1, &device, "-w", nullptr, nullptr) == CL_SUCCESS) return;
    const std::string log = query_text([&](auto... into) {
      return clGetProgramBuildInfo(handle_.get(), device, CL_PROGRAM_BUILD_LOG, into...);
    });
    throw std::runtime_error("its kernels do not build for this device: " + log.substr(0, kLongestBuildLog));
  }

  std::unique_ptr<Kernel> kernel(const std::string& name) override {
    return std::make_unique<ClKernel>(
        create<KernelHandle>("clCreateKernel", clCreateKernel, handle_.get(), name.c_str()));
  }

  void* variable(const std::string& name) override {
    throw std::runtime_error("it needs the device variable " + name + ", and OpenCL has none");
  }

 private:
  ProgramHandle handle_;
};

class ClContext final : public Context, public std::enable_shared_from_this<ClContext> {
 public:
  ClContext(cl_device_id device, std::uint64_t memory_bytes)
      : device_(device),
        memory_bytes_(memory_bytes),
        handle_(
            create<ContextHandle>("clCreateContext", clCreateContext, nullptr, 1, &device, nullptr, nullptr)),
        mapping_(
            create<QueueHandle>("clCreateCommandQueue", clCreateCommandQueue, handle_.get(), device, 0)) {}

  std::unique_ptr<Stream> make_stream() override { return std::make_unique<Queue>(handle_.get(), device_); }

  std::shared_ptr<void> allocate(Memory memory, std::size_t bytes) override {
    return memory == Memory::kPinned ? allocate_pinned(bytes) : allocate_on_device(bytes);
  }

  // OpenCL does not tell what other programs use.
  std::uint64_t free_bytes() override { return memory_bytes_ - std::min(memory_bytes_, used_bytes_.load()); }

  std::shared_ptr<Program> load(std::string_view image) override {
    return std::make_shared<ClProgram>(handle_.get(), device_, image);
  }

 private:
  MemoryHandle make_buffer(cl_mem_flags flags, std::size_t bytes) {
    cl_int status = CL_SUCCESS;
    MemoryHandle buffer(clCreateBuffer(handle_.get(), CL_MEM_READ_WRITE | flags, bytes, nullptr, &status));
    if (status == CL_INVALID_BUFFER_SIZE && flags == 0)
      throw std::runtime_error("a tensor of " + std::to_string(bytes) +
                               " bytes is over the device's limit for one buffer");
    const bool no_room = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
                         status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
    if (!no_room) check(status, "clCreateBuffer");
    return buffer;
  }

  // Drivers commit memory on first use, so the count is ours to keep.
  std::shared_ptr<void> allocate_on_device(std::size_t bytes) {
    MemoryHandle buffer = bytes <= free_bytes() ? make_buffer(0, bytes) : nullptr;
    if (!buffer) return nullptr;
    used_bytes_ += bytes;
    return {buffer.release(), [self = shared_from_this(), bytes](cl_mem memory) {
              clReleaseMemObject(memory);
              self->used_bytes_ -= bytes;
            }};
  }

  // Drivers pin a buffer that they allocate on the host. It stays mapped, and serves as plain memory.
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) {
    const std::shared_ptr<std::remove_pointer_t<cl_mem>> buffer = make_buffer(CL_MEM_ALLOC_HOST_PTR, bytes);
    if (!buffer) return nullptr;
    void* host = clEnqueueMapBuffer(mapping_.get(), buffer.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                    bytes, 0, nullptr, nullptr, nullptr);
    if (host == nullptr) return nullptr;
    return {host, [self = shared_from_this(), buffer](void* mapped) {
              clEnqueueUnmapMemObject(self->mapping_.get(), buffer.get(), mapped, 0, nullptr, nullptr);
              clFinish(self->mapping_.get());
            }};
  }

  cl_device_id device_;
  const std::uint64_t memory_bytes_;
  std::atomic<std::uint64_t> used_bytes_ = 0;
  ContextHandle handle_;
  QueueHandle mapping_;
};

}  // namespace

std::shared_ptr<Context> open_context(cl_device_id device, std::uint64_t memory_bytes) {
  return std::make_shared<ClContext>(device, memory_bytes);
}

}  // namespace sluice::gpu::opencl
