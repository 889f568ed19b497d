#include <map>
#include <thread>
#include <utility>

#include "gpu/cuda/launch_gate.h"
#include "gpu/cuda/links.h"
#include "gpu/cuda/nccl_library.h"
#include "gpu/cuda/status.h"
#include "gpu/cuda/stream.h"

namespace sluice::gpu::cuda {
namespace {

// Communicators that share a device deadlock unless all are used in one order. So one thread at a time is
// inside NCCL, it issues both halves of a copy, and each device has one stream for all of them.
struct NcclOrder {
  std::shared_ptr<CudaStream> stream_of(CudaContext& context) SLUICE_REQUIRES(mutex) {
    std::shared_ptr<CudaStream> stream = streams[context.index()].lock();
    if (!stream) streams[context.index()] = stream = std::make_shared<CudaStream>(context.shared_from_this());
    return stream;
  }

  Mutex mutex;
  std::map<int, std::weak_ptr<CudaStream>> streams SLUICE_GUARDED_BY(mutex);
};

NcclOrder& order() {
  static auto* one = new NcclOrder;  // never destroyed: a link may outlive main
  return *one;
}

// Sleeps between two polls, as NCCL has nothing to sleep on, or returns false after the time-out. The pause
// grows with the wait, so it adds an eighth at most.
bool pause_polling(Clock::time_point began, std::chrono::milliseconds timeout) {
  const Clock::duration waited = Clock::now() - began;
  if (waited > timeout) return false;
  std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, std::chrono::milliseconds(5)));
  return true;
}

// Rank 0 sends and rank 1 receives. The communicators do not block, which makes it safe to abort them.
// The price is a thread that NCCL starts for each copy.
class Communicators {
 public:
  Communicators(CudaContext& from, CudaContext& to, std::chrono::milliseconds timeout)
      : name_("the NCCL link from cuda:" + std::to_string(from.index()) +
              " to cuda:" + std::to_string(to.index())),
        timeout_(timeout) {
    const Lock lock(order().mutex);
    streams_ = {order().stream_of(from), order().stream_of(to)};
    ncclUniqueId id{};
    if (const ncclResult_t result = nccl_.unique_id(&id); result != ncclSuccess) give_up(result);
    in_one_group([&](int rank) SLUICE_REQUIRES(order().mutex) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      return nccl_.init_rank(&ranks_.at(rank), 2, id, rank, &config);
    });
    connected_ = true;
  }

  // Unlike ncclCommDestroy an abort never waits for a peer, and every copy's event has been waited for.
  ~Communicators() {
    const Lock lock(order().mutex);
    abort_ranks();
  }

  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;

  CudaStream& sender() const { return *streams_[0]; }
  CudaStream& receiver() const { return *streams_[1]; }

  void send(void* to, const void* from, std::size_t bytes) SLUICE_REQUIRES(order().mutex) {
    require_intact();
    in_one_group([&](int rank) SLUICE_REQUIRES(order().mutex) {
      return rank == 0 ? nccl_.send(from, bytes, ncclUint8, 1, ranks_[0], sender().handle())
                       : nccl_.receive(to, bytes, ncclUint8, 0, ranks_[1], receiver().handle());
    });
  }

  // An abort also lets the event pass, though the copy was never made.
  void wait_for(const CudaEvent& event) {
    const Clock::time_point began = Clock::now();
    do {
      const bool done = event.done();
      const Lock lock(order().mutex);
      require_intact();
      if (done || (is_idle() && event.done())) return;
    } while (pause_polling(began, timeout_));
    const Lock lock(order().mutex);
    time_out();
  }

 private:
  template <typename Call>
  void in_one_group(const Call& call) SLUICE_REQUIRES(order().mutex) {
    ncclResult_t result = nccl_.group_start();
    if (result != ncclSuccess) give_up(result);
    const auto fine = [&] { return result == ncclSuccess || result == ncclInProgress; };
    for (int rank = 0; rank < 2 && fine(); ++rank) {
      result = streams_.at(rank)->context()->try_to_enter() ? call(rank) : ncclUnhandledCudaError;
    }
    const ncclResult_t ended = nccl_.group_end();
    if (fine()) result = ended;
    if (!fine()) give_up(result);
    for (const Clock::time_point began = Clock::now(); !is_idle();) {  // until the work is on the streams
      if (!pause_polling(began, timeout_)) time_out();
    }
  }

  // Throws if a rank has failed.
  bool is_idle() SLUICE_REQUIRES(order().mutex) {
    bool idle = true;
    for (ncclComm_t rank : ranks_) {
      ncclResult_t state = ncclSuccess;
      if (const ncclResult_t result = nccl_.async_error(rank, &state); result != ncclSuccess) give_up(result);
      if (state != ncclSuccess && state != ncclInProgress) give_up(state);
      idle = idle && state == ncclSuccess;
    }
    return idle;
  }

  void require_intact() const SLUICE_REQUIRES(order().mutex) {
    if (ranks_[0] == nullptr)
      throw std::runtime_error(first_fault().message().value_or(name_ + " is closed"));
  }

  void abort_ranks() noexcept SLUICE_REQUIRES(order().mutex) {
    for (ncclComm_t& rank : ranks_) {
      if (rank != nullptr) nccl_.abort(std::exchange(rank, nullptr));
    }
  }

  [[noreturn]] void time_out() SLUICE_REQUIRES(order().mutex) {
    give_up("timed out after " + std::to_string(timeout_.count()) + " ms");
  }
  [[noreturn]] void give_up(ncclResult_t result) SLUICE_REQUIRES(order().mutex) {
    give_up(std::string("failed: ") + nccl_.error_string(result));
  }

  [[noreturn]] void give_up(const std::string& what) SLUICE_REQUIRES(order().mutex) {
    abort_ranks();
    if (connected_) first_fault().raise(name_ + " " + what);
    throw std::runtime_error(name_ + " " + what);
  }

  const NcclLibrary& nccl_ = NcclLibrary::get();
  const std::string name_;
  const std::chrono::milliseconds timeout_;
  std::array<std::shared_ptr<CudaStream>, 2> streams_;
  std::array<ncclComm_t, 2> ranks_ SLUICE_GUARDED_BY(order().mutex){};  // null once aborted
  bool connected_ SLUICE_GUARDED_BY(order().mutex) = false;
};

// A plain wait would never end if one half of the copy were lost.
class NcclEvent final : public CudaEvent {
 public:
  explicit NcclEvent(std::shared_ptr<Communicators> communicators)
      : CudaEvent(communicators->receiver()), communicators_(std::move(communicators)) {}

  void wait() const override { communicators_->wait_for(*this); }

 private:
  std::shared_ptr<Communicators> communicators_;
};

class NcclLink final : public Link {
 public:
  explicit NcclLink(std::shared_ptr<Communicators> communicators)
      : communicators_(std::move(communicators)) {}

  Interval copy(void* to, const void* from, std::size_t bytes, std::span<const EventPtr> after) override {
    CudaStream& sender = communicators_->sender();
    CudaStream& receiver = communicators_->receiver();
    const LaunchGate::NcclLaunch launching;  // before the mutex, so that a time-out can still abort
    const Lock lock(order().mutex);
    for (const EventPtr& event : after) {
      sender.wait(*event);
      receiver.wait(*event);
    }
    EventPtr began = receiver.record();
    communicators_->send(to, from, bytes);
    try {
      receiver.wait(*sender.record());
    } catch (const std::runtime_error& error) {
      first_fault().raise(error.what());  // the copy is under way, and nothing tells of its end
    }
    return {std::move(began), std::make_shared<NcclEvent>(communicators_)};
  }

 private:
  std::shared_ptr<Communicators> communicators_;
};

}  // namespace

std::unique_ptr<Link> make_nccl_link(CudaContext& from, CudaContext& to, std::chrono::milliseconds timeout) {
  return std::make_unique<NcclLink>(std::make_shared<Communicators>(from, to, timeout));
}

}  // namespace sluice::gpu::cuda
