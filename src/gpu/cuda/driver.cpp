#include "gpu/cuda/links.h"
#include "gpu/cuda/status.h"

namespace sluice::gpu::cuda {
namespace {

DeviceInfo describe_device(int index, int count) {
  CUdevice device = 0;
  std::array<char, 256> name{};
  std::size_t bytes = 0;
  check(cuDeviceGet(&device, index), "cuDeviceGet");
  check(cuDeviceGetName(name.data(), name.size() - 1, device), "cuDeviceGetName");
  check(cuDeviceTotalMem(&bytes, device), "cuDeviceTotalMem");
  DeviceInfo info{name.data(), bytes};
  for (int other = 0; other < count; ++other) {
    if (other == index) continue;
    CUdevice peer = 0;
    int reachable = 0;
    check(cuDeviceGet(&peer, other), "cuDeviceGet");
    check(cuDeviceCanAccessPeer(&reachable, device, peer), "cuDeviceCanAccessPeer");
    if (reachable != 0) info.peers.push_back(other);
  }
  return info;
}

class CudaDriver final : public Driver {
 public:
  CudaDriver() {
    int count = 0;
    check(cuInit(0), "cuInit");
    check(cuDeviceGetCount(&count), "cuDeviceGetCount");
    for (int index = 0; index < count; ++index) devices_.push_back(describe_device(index, count));
  }

  const std::vector<DeviceInfo>& devices() const override { return devices_; }
  std::shared_ptr<Context> open(int device) override { return std::make_shared<CudaContext>(device); }

  std::unique_ptr<Link> connect(Context& from, Context& to, LinkKind kind,
                                [[maybe_unused]] std::chrono::milliseconds timeout) override {
    auto& sender = static_cast<CudaContext&>(from);
    auto& receiver = static_cast<CudaContext&>(to);
    if (kind == LinkKind::kPeer) return make_peer_link(sender, receiver);
#ifdef SLUICE_HAS_NCCL
    return make_nccl_link(sender, receiver, timeout);
#else
    throw std::runtime_error("this Sluice was built without NCCL's header");
#endif
  }

  std::optional<std::string> fatal_fault() const override { return first_fault().message(); }

 private:
  std::vector<DeviceInfo> devices_;
};

}  // namespace
}  // namespace sluice::gpu::cuda

sluice::gpu::Driver* sluice_gpu_driver_2() {
  static auto* driver = new sluice::gpu::cuda::CudaDriver;
  return driver;
}
