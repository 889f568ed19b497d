#include "sites/remote/survey.h"

#include <future>
#include <numeric>

#include "sites/remote/link.h"

namespace sluice::remote {
namespace {

class Surveyor {
 public:
  Surveyor(const Device& device, const RemoteOptions& options) {
    const std::vector<SocketAddress> addresses = resolve_addresses(device.address().host_and_port);
    for (auto address = addresses.begin(); !link_; ++address) {
      try {
        link_ = Link::open(std::make_shared<Connection>(device.address(), *address, options), completions_);
      } catch (const Error&) {
        if (address + 1 == addresses.end()) throw;
      }
    }
  }

  ~Surveyor() { link_->close(); }
  Surveyor(const Surveyor&) = delete;
  Surveyor& operator=(const Surveyor&) = delete;

  std::string report() {
    Frame frame;
    frame.header.mutable_probe()->set_measures(true);
    return ask(std::move(frame));
  }

  // The quickest of a few, each with this many bytes on its way there.
  Clock::duration round_trip(std::size_t bytes, int tries) {
    const Tensor load = Tensor::allocate(DataType::kUint8, {static_cast<std::int64_t>(bytes)});
    std::iota(load.elements<std::uint8_t>().begin(), load.elements<std::uint8_t>().end(), 0);
    Clock::duration least = Clock::duration::max();
    while (tries-- > 0) {
      Frame frame;
      frame.header.mutable_probe();
      frame.add("", load);
      const Clock::time_point began = Clock::now();
      ask(std::move(frame));
      least = std::min(least, Clock::now() - began);
    }
    return least;
  }

  std::uint64_t max_body() const { return link_->welcome().max_body(); }

 private:
  std::string ask(Frame frame) {
    constexpr std::chrono::seconds kLongestWait{60};
    const auto answer = std::make_shared<std::promise<std::pair<grpc::Status, std::string>>>();
    auto answered = answer->get_future();
    link_->ask(std::move(frame), [answer](const grpc::Status& status, FrameReader* reply) {
      answer->set_value({status, reply != nullptr ? std::string(reply->header().result().report()) : ""});
    });
    if (answered.wait_for(kLongestWait) != std::future_status::ready) throw silence_of(kLongestWait);
    auto [status, report] = answered.get();
    if (!status.ok()) throw error_of(status);
    return report;
  }

  Completions completions_;
  std::shared_ptr<Link> link_;
};

}  // namespace

void require_sluice_at(const Device& device, const RemoteOptions& options) {
  const Surveyor surveyor(device, options);
}

// The load doubles until it takes long enough to time. Each size goes twice, so that the windows have opened.
Survey survey(const Device& device, const RemoteOptions& options) {
  constexpr std::chrono::milliseconds kLongEnough{100};
  constexpr std::uint64_t kLargestLoad = std::uint64_t{16} << 20U;
  Surveyor surveyor(device, options);
  const Clock::duration empty = surveyor.round_trip(0, 5);
  Survey result{surveyor.report(), empty / 2};
  Clock::duration sending{};
  const std::uint64_t most = std::min(kLargestLoad, surveyor.max_body() / 2);
  for (std::uint64_t bytes = std::min<std::uint64_t>(most, 64U << 10U);
       bytes > 0 && bytes <= most && sending < kLongEnough; bytes *= 2) {
    sending = std::max(surveyor.round_trip(bytes, 2) - empty, empty / 4);
    result.bytes_per_second = static_cast<double>(bytes) / seconds_of(sending);
  }
  return result;
}

}  // namespace sluice::remote
