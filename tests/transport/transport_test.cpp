// These run on any device: real ones, PoCL and the double.
#include <gtest/gtest.h>

#include <future>

#include "tests/transport/chain.h"

namespace sluice::gpu::test {
namespace {

struct Route {
  const char* name;
  Api api;
  std::optional<LinkKind> link;
};

void PrintTo(const Route& route, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << route.name;
}

class Transport : public testing::TestWithParam<Route> {
 protected:
  void SetUp() override {
    const auto [name, api, link] = GetParam();
    if (const std::string lack = lack_of(api, link ? 2 : 1); !lack.empty()) GTEST_SKIP() << lack;
    if (link == LinkKind::kPeer && std::ranges::count(info_of(api, 0).peers, 1) == 0)
      GTEST_SKIP() << "no peer access";
  }

  void open(Gpu::Limits limits) {
    near = std::make_shared<Gpu>(GetParam().api, 0, limits);
    far = GetParam().link ? std::make_shared<Gpu>(GetParam().api, 1, limits) : near;
  }

  int stream(int requests) const { return Chain(near, far, GetParam().link).stream(requests); }

  std::shared_ptr<Gpu> near;
  std::shared_ptr<Gpu> far;
};

constexpr std::uint64_t kPlenty = std::uint64_t{64} << 20U;

TEST_P(Transport, CarriesSkipsAndChangingSizes) {
  open({kPlenty, kPlenty});
  EXPECT_EQ(stream(100), 100);
}

// Pools this small hand out buffers that are still being read, and then run out of pinned memory.
TEST_P(Transport, ReusesBuffersOnlyOnceTheyAreConsumed) {
  open({8192, 4096});
  EXPECT_EQ(stream(100), 100);
  EXPECT_LE(near->pool(Memory::kPinned).held_bytes(), 4096U);
  EXPECT_LE(near->pool(Memory::kDevice).held_bytes(), 4 * 8192U);
}

TEST_P(Transport, SharesItsDevicesAmongThreads) {
  open({16384, kPlenty});
  std::array<std::future<int>, 3> right;
  for (auto& each : right) each = std::async(std::launch::async, [this] { return stream(30); });
  for (auto& each : right) EXPECT_EQ(each.get(), 30);
}

TEST_P(Transport, AllocatesNothingOnceItIsSteady) {
  open({kPlenty, kPlenty});
  Chain chain(near, far, GetParam().link);
  const auto held = [&] {
    return near->pool(Memory::kDevice).held_bytes() + near->pool(Memory::kPinned).held_bytes();
  };
  const std::uint64_t before = held();
  for (int i = 0; i < 50; ++i) {
    Chain::Request request;
    chain.start(request, 1024);
    ASSERT_TRUE(chain.collect(request));
    EXPECT_GE(request.gpu_runs.back().computing().seconds(), 0);
  }
  EXPECT_LE(held() - before, 7 * 4096U) << "one request has seven buffers";
}

INSTANTIATE_TEST_SUITE_P(On, Transport,
                         testing::Values(Route{"opencl", Api::kOpenCl, {}}, Route{"cuda", Api::kCuda, {}},
                                         Route{"peer", Api::kCuda, LinkKind::kPeer},
                                         Route{"nccl", Api::kCuda, LinkKind::kNccl}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sluice::gpu::test
