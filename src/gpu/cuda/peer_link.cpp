#include "gpu/cuda/links.h"
#include "gpu/cuda/status.h"
#include "gpu/cuda/stream.h"

namespace sluice::gpu::cuda {
namespace {

void enable_access(const CudaContext& own, const CudaContext& other) {
  int possible = 0;
  check(cuDeviceCanAccessPeer(&possible, own.device(), other.device()), "cuDeviceCanAccessPeer");
  if (possible == 0) throw std::runtime_error("the devices have no peer access");
  own.enter();
  const CUresult result = cuCtxEnablePeerAccess(other.handle(), 0);
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "cuCtxEnablePeerAccess");
}

class PeerLink final : public Link {
 public:
  PeerLink(CudaContext& from, CudaContext& to)
      : from_(from.shared_from_this()), stream_(to.shared_from_this()) {
    enable_access(from, to);
    enable_access(to, from);
  }

  Interval copy(void* to, const void* from, std::size_t bytes, std::span<const EventPtr> after) override {
    const Lock lock(mutex_);
    for (const EventPtr& event : after) stream_.wait(*event);
    EventPtr began = stream_.record();
    check(cuMemcpyPeerAsync(address_of(to), stream_.context()->handle(), address_of(from), from_->handle(),
                            bytes, stream_.handle()),
          "cuMemcpyPeerAsync");
    return {std::move(began), stream_.record()};
  }

 private:
  std::shared_ptr<CudaContext> from_;
  Mutex mutex_;
  CudaStream stream_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Link> make_peer_link(CudaContext& from, CudaContext& to) {
  return std::make_unique<PeerLink>(from, to);
}

}  // namespace sluice::gpu::cuda
