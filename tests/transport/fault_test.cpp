// These need the double. Orders and fatal faults last, so each has a process of its own.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <functional>
#include <iostream>

#include "tests/transport/chain.h"

namespace sluice::gpu::test {
namespace {

using testing::ExitedWithCode;

constexpr int kViolation = 70;
constexpr int kRequests = 20;

template <typename Function>
Function* find_in_double(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<Function*>(library != nullptr ? dlsym(library, name) : nullptr);
}

void order(const std::string& orders) {
  find_in_double<void(const char*)>("cuda_double_order")(orders.c_str());
}

std::shared_ptr<Gpu> cuda(int index) {
  return Gpu::open(Api::kCuda, index);
}

// Prints what the steps return or throw, and whether that was fatal. Exits with the number of leaks.
[[noreturn]] void report(const std::function<std::string()>& steps) {
  try {
    std::cerr << steps();
  } catch (const std::runtime_error& error) {
    std::cerr << error.what();
  }
  std::cerr << (fatal_fault() ? " [fatal]" : " [fine]");
  std::_Exit(find_in_double<int()>("cuda_double_live_objects")());
}

std::string stream_after(const std::string& orders, LinkKind kind,
                         std::chrono::milliseconds timeout = std::chrono::seconds(60)) {
  Chain chain(cuda(0), cuda(1), kind, timeout);
  order(orders);
  return std::to_string(chain.stream(kRequests)) + " right";
}

std::string probe_after(const std::string& orders, std::optional<LinkKind> kind) {
  order(orders);
  const ProvenLink proven = open_link(cuda(0), cuda(1), kind, std::chrono::seconds(60));
  return name_of(proven.kind) + " after " + proven.passed_over;
}

class Faults : public testing::Test {
 protected:
  void SetUp() override {
    if (find_in_double<void(const char*)>("cuda_double_order") == nullptr) GTEST_SKIP() << "needs the double";
    GTEST_FLAG_SET(death_test_style, "threadsafe");
  }
};

// The waits are those of the kernel for each input, of the link for the kernel, and of the download for the
// link. The second covers the first.
TEST_F(Faults, TheDoubleCatchesARemovedWait) {
  const auto without_wait = [](int number) {
    return [=] {
      MixStage stage(cuda(0), 3);
      const auto link = open_link(cuda(0), cuda(1), LinkKind::kPeer, std::chrono::seconds(60)).link;
      StreamSet far(cuda(1));
      order("delay 100000; skip cuStreamWaitEvent " + std::to_string(number));
      const Words words(100, 1);
      GpuRun one(stage.streams());
      GpuRun two(far);
      const BufferPtr a = one.upload(words.data(), 400);
      const BufferPtr b = one.upload(words.data(), 400);
      two.download(two.fetch(*link, stage.compute(one, a, b, 100), 400), 400);
      return std::string("ended");
    };
  };
  for (const int number : {1, 2, 3})
    EXPECT_EXIT(report(without_wait(number)), ExitedWithCode(kViolation), "without a wait") << number;
  EXPECT_EXIT(report(without_wait(4)), ExitedWithCode(0), "ended");
}

TEST_F(Faults, TheDoubleKeepsTheHostOutOfDeviceMemory) {
  EXPECT_DEATH(*static_cast<volatile char*>(cuda(0)->allocate(1).get()) = 1, "");
}

TEST_F(Faults, TheProbePassesOverALinkThatDoesNotWork) {
  EXPECT_EXIT(report([] { return probe_after("", {}); }), ExitedWithCode(0), "peer after  .fine");
  EXPECT_EXIT(report([] { return probe_after("no-peer", {}); }), ExitedWithCode(0),
              "nccl after peer: .* no peer access .fine");
  EXPECT_EXIT(report([] { return probe_after("bad-peer", {}); }), ExitedWithCode(0),
              "nccl after peer: .* damaged.* .fine");
  EXPECT_EXIT(report([] { return probe_after("bad-peer", LinkKind::kPeer); }), ExitedWithCode(0),
              "no link works .* damaged");
  EXPECT_EXIT(report([] { return probe_after("no-peer; fail ncclCommInitRankConfig 2 1", {}); }),
              ExitedWithCode(0), "no link works from cuda:0 to cuda:1 .peer: .*; nccl: .* .fine");
}

TEST_F(Faults, AFailedCallCostsOnlyItsRequest) {
  for (const char* orders :
       {"fail cuLaunchKernel 701 1", "fail cuMemcpyHtoDAsync 1", "fail cuMemcpyDtoHAsync 1",
        "fail cuMemcpyPeerAsync 1 1", "fail cuStreamWaitEvent 400 3", "fail cuMemAlloc 999 2"}) {
    const auto steps = [=] {
      Chain chain(cuda(0), cuda(1), LinkKind::kPeer);
      order(orders);
      EXPECT_THROW(chain.stream(1), std::runtime_error);
      return std::to_string(HasFailure() ? 0 : chain.stream(kRequests)) + " right";
    };
    EXPECT_EXIT(report(steps), ExitedWithCode(0), "20 right .fine") << orders;
  }
}

TEST_F(Faults, ShortMemoryIsFreedOrDoneWithout) {
  for (const char* orders : {"fail cuMemAlloc 2 3", "fail cuMemHostAlloc 2"})
    EXPECT_EXIT(report([=] { return stream_after(orders, LinkKind::kPeer); }), ExitedWithCode(0),
                "20 right .fine")
        << orders;
  EXPECT_EXIT(report([] { return stream_after("memory 600", LinkKind::kPeer); }), ExitedWithCode(0),
              "cuda:. is out of memory.* .fine");
}

TEST_F(Faults, AStickyErrorIsFatalWhereverItShows) {
  for (const LinkKind kind : {LinkKind::kPeer, LinkKind::kNccl}) {
    for (const char* orders : {"fail cuLaunchKernel 700 20", "fail cuEventSynchronize 719 9",
                               "fail cuEventQuery 702 5", "fail cuEventRecord 710 77"})
      EXPECT_EXIT(report([=] { return stream_after(orders, kind); }), ExitedWithCode(0),
                  "CUDA error 7.* .fatal")
          << orders;
  }
}

TEST_F(Faults, AnNcclFailureOrTimeOutIsFatal) {
  EXPECT_EXIT(report([] { return stream_after("lose-sends", LinkKind::kNccl, std::chrono::seconds(2)); }),
              ExitedWithCode(0), "NCCL link from cuda:0 to cuda:1 timed out after 2000 ms .fatal");
  for (const char* orders : {"fail ncclRecv 3 7", "fail ncclGroupEnd 2 7", "fail ncclCommGetAsyncError 6 50"})
    EXPECT_EXIT(report([=] { return stream_after(orders, LinkKind::kNccl); }), ExitedWithCode(0),
                "NCCL link .* failed.* .fatal")
        << orders;
}

}  // namespace
}  // namespace sluice::gpu::test
