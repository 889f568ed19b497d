#include "gpu/links.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>
#include <stdexcept>

#include "gpu/stream_set.h"

namespace sluice::gpu {
namespace {

constexpr std::size_t kSmallCopy = 64;
constexpr std::size_t kLargeCopy = std::size_t{4} << 20U;
constexpr int kTimedCopies = 5;

// Some boards advertise peer access and then deliver zeros. The pattern is new each time, so that what an
// earlier probe left in a pooled buffer cannot pass.
void probe(const std::shared_ptr<Gpu>& from, const std::shared_ptr<Gpu>& to, Link& link) {
  std::vector<std::uint32_t> pattern((std::size_t{1} << 18U) + 3);
  std::ranges::generate(pattern, std::minstd_rand(std::random_device()()));
  const std::size_t bytes = pattern.size() * sizeof pattern.front();
  StreamSet sender(from);
  StreamSet receiver(to);
  GpuRun sending(sender);
  GpuRun receiving(receiver);
  const auto arrived =
      receiving.download(receiving.fetch(link, sending.upload(pattern.data(), bytes), bytes), bytes);
  receiving.wait();
  if (std::memcmp(arrived.get(), pattern.data(), bytes) != 0)
    throw std::runtime_error("a test pattern arrived damaged; look at the IOMMU and PCI access control");
}

CopyCost fit_cost(const std::function<double(std::size_t bytes)>& time_copy) {
  const auto least_time = [&](std::size_t bytes) {
    double least = std::numeric_limits<double>::infinity();
    for (int i = 0; i < kTimedCopies; ++i) least = std::min(least, time_copy(bytes));
    return std::max(least, 0.0);
  };
  const double small = least_time(kSmallCopy);
  return {small, std::max(least_time(kLargeCopy) - small, 0.0) / kLargeCopy};
}

}  // namespace

std::string name_of(LinkKind kind) {
  return kind == LinkKind::kPeer ? "peer" : "nccl";
}

ProvenLink open_link(const std::shared_ptr<Gpu>& from, const std::shared_ptr<Gpu>& to,
                     std::optional<LinkKind> kind, std::chrono::milliseconds timeout) {
  std::string reasons;
  for (const LinkKind tried : kind ? std::vector{*kind} : std::vector{LinkKind::kPeer, LinkKind::kNccl}) {
    try {
      std::unique_ptr<Link> link = to->driver().connect(from->context(), to->context(), tried, timeout);
      probe(from, to, *link);
      return {std::move(link), tried, reasons};
    } catch (const std::runtime_error& error) {
      reasons += (reasons.empty() ? "" : "; ") + name_of(tried) + ": " + error.what();
      if (to->driver().fatal_fault()) break;
    }
  }
  throw std::runtime_error("no link works from " + from->name() + " to " + to->name() + " (" + reasons + ")");
}

CopyCost measure_host_copies(const std::shared_ptr<Gpu>& gpu) {
  StreamSet streams(gpu);
  const std::vector<std::byte> host(kLargeCopy);
  return fit_cost([&](std::size_t bytes) {
    GpuRun gpu_run(streams);
    gpu_run.download(gpu_run.upload(host.data(), bytes), bytes);
    gpu_run.wait();
    return gpu_run.copy_seconds() / 2;
  });
}

CopyCost measure_link(const std::shared_ptr<Gpu>& from, const std::shared_ptr<Gpu>& to, Link& link) {
  StreamSet streams(to);
  return fit_cost([&](std::size_t bytes) {
    GpuRun gpu_run(streams);
    gpu_run.fetch(link, from->acquire(bytes), bytes);
    gpu_run.wait();
    return gpu_run.copy_seconds();
  });
}

}  // namespace sluice::gpu
