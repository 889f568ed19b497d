#include <algorithm>

#include "gpu/opencl/context.h"
#include "gpu/opencl/handles.h"

namespace sluice::gpu::opencl {
namespace {

// For the calls that give a list: `query(size, items, size_needed)`. A call that fails gives an empty list.
template <typename Item, typename Query>
std::vector<Item> query_list(const Query& query) {
  cl_uint count = 0;
  if (query(0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<Item> items(count);
  return count > 0 && query(count, items.data(), nullptr) == CL_SUCCESS ? items : std::vector<Item>();
}

template <typename Value>
Value property_of(cl_device_id device, cl_device_info property) {
  Value value{};
  check(clGetDeviceInfo(device, property, sizeof value, &value, nullptr), "clGetDeviceInfo");
  return value;
}

bool is_cpu(cl_device_id device) {
  return (property_of<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
}

class ClDriver final : public Driver {
 public:
  // Lists devices in the platforms' order, but CPUs last, so that opencl:0 is a GPU wherever there is one.
  ClDriver() {
    const auto platforms = query_list<cl_platform_id>(clGetPlatformIDs);
    if (platforms.empty()) throw std::runtime_error("no OpenCL driver is installed");
    for (cl_platform_id platform : platforms) {
      const auto own = query_list<cl_device_id>(
          [&](auto... into) { return clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, into...); });
      ids_.insert(ids_.end(), own.begin(), own.end());
    }
    std::ranges::stable_sort(ids_, {}, is_cpu);
    for (cl_device_id id : ids_) {
      devices_.push_back(
          {.name = query_text([&](auto... into) { return clGetDeviceInfo(id, CL_DEVICE_NAME, into...); }),
           .memory_bytes = property_of<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE),
           .is_cpu = is_cpu(id)});
    }
  }

  const std::vector<DeviceInfo>& devices() const override { return devices_; }

  std::shared_ptr<Context> open(int device) override {
    return open_context(ids_.at(device), devices_.at(device).memory_bytes);
  }

  std::unique_ptr<Link> connect(Context& /*from*/, Context& /*to*/, LinkKind /*kind*/,
                                std::chrono::milliseconds /*timeout*/) override {
    throw std::runtime_error("OpenCL has no links between devices");
  }

  std::optional<std::string> fatal_fault() const override { return first_fault().message(); }

 private:
  std::vector<cl_device_id> ids_;
  std::vector<DeviceInfo> devices_;
};

}  // namespace
}  // namespace sluice::gpu::opencl

sluice::gpu::Driver* sluice_gpu_driver_2() {
  static auto* driver = new sluice::gpu::opencl::ClDriver;
  return driver;
}
