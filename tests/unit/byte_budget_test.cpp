#include "server/byte_budget.h"

#include <deque>
#include <random>

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

constexpr std::size_t kLimit = 1'000'000;
constexpr ServerLimits kLimits{.max_bytes_in_flight = kLimit, .max_connections = 100};

bool grows(ByteBudget::Lease& lease, std::size_t bytes) {
  try {
    lease.grow(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

TEST(ByteBudget, ALoneRequestMayHaveAllButTheOtherModelsShares) {
  ByteBudget budget(kLimits);
  const auto own = budget.add_share();
  ByteBudget::Lease lease(budget, std::make_shared<Client>(), own.get());
  lease.resize(kLimit);
  lease.resize(0);
  const auto other = budget.add_share();
  EXPECT_THAT([&] { lease.resize((kLimit * 3 / 4) + 1); }, fails_with("max_bytes_in_flight"));
  lease.resize(kLimit * 3 / 4);
}

TEST(ByteBudget, AConnectionsRepliesLeaveRoomForWhatGrpcReadsAhead) {
  ByteBudget budget(kLimits);
  ByteBudget arrivals(kLimits);
  const auto client = std::make_shared<Client>();
  ByteBudget::Lease replies(budget, client);
  ByteBudget::Lease arriving(arrivals, client);
  ByteBudget::Lease request(budget, client);
  replies.resize_for_reply(kLimit / 4);
  EXPECT_FALSE(grows(request, kLimit / 2));
  arriving.resize_for_arrivals(kLimit / 2);
  EXPECT_EQ(arrivals.used(), kLimit / 2);
  EXPECT_THAT([&] { arriving.resize_for_arrivals(kLimit + 1); }, fails_with("max_bytes_in_flight"));
}

TEST(ByteBudget, WhateverOneModelsClientsDoAnotherHasItsShareAndAllComesBack) {
  std::mt19937 random(1);
  ByteBudget budget(kLimits);
  const auto greedy = budget.add_share();
  const auto modest = budget.add_share();
  std::vector<std::shared_ptr<Client>> clients(10);
  for (auto& client : clients) client = std::make_shared<Client>();
  std::deque<ByteBudget::Lease> leases;
  int refused = 0;
  for (int step = 0; step < 5000; ++step) {
    if (leases.size() > 30) leases.pop_front();
    leases.emplace_back(budget, clients[random() % clients.size()], greedy.get());
    refused +=
        grows(leases[random() % leases.size()], random() % (std::size_t{1} << (random() % 20))) ? 0 : 1;
    ASSERT_LE(budget.used(), (kLimit * 3 / 4) + (clients.size() * kLimit / 400));
    ByteBudget::Lease other(budget, std::make_shared<Client>(), modest.get());
    ASSERT_TRUE(grows(other, kLimit / 4));
    ByteBudget::Lease tiny(budget, std::make_shared<Client>(), greedy.get());
    ASSERT_TRUE(grows(tiny, kLimit / 400));
  }
  leases.clear();
  EXPECT_GT(refused, 100);
  EXPECT_EQ(budget.used() + greedy->used + clients[0]->held_bytes, 0);
}

TEST(ByteBudget, OneReplyAtATimeMayOverdrawAtNobodysCost) {
  ByteBudget budget(kLimits);
  ByteBudget::Lease first(budget, std::make_shared<Client>());
  ByteBudget::Lease second(budget, std::make_shared<Client>());
  first.resize_for_reply(5 * kLimit);
  EXPECT_TRUE(grows(second, kLimit / 2));
  EXPECT_THAT([&] { second.resize_for_reply(2 * kLimit); }, fails_with("retry later"));
  first.resize(0);
  second.resize_for_reply(2 * kLimit);
}

TEST(ByteBudget, AStalledClientMakesWayAndOneThatIsServedDoesNot) {
  ManualClock clock;
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const Descriptor near(ends[0]);
  const Descriptor far(ends[1]);
  const auto stalling =
      std::make_shared<Client>(near, SocketAddress::peer_of(near.get()), Client::Door::kLoopback);
  ByteBudget budget(kLimits);
  ByteBudget::Lease held(budget, stalling);
  held.resize(kLimit);
  ByteBudget::Lease wanted(budget, std::make_shared<Client>());
  held.set_served(true);
  clock.advance(2 * Client::kGrace);
  EXPECT_FALSE(grows(wanted, kLimit / 2));
  held.set_served(false);
  EXPECT_FALSE(grows(wanted, kLimit / 2));
  clock.advance(Client::kGrace);
  stalling->note_transfer(100);  // neither a trickle nor another request hides the stall
  {
    const Client::Served another(*stalling);
  }
  EXPECT_TRUE(grows(wanted, kLimit / 2));
  EXPECT_EQ(budget.used(), kLimit / 2);
  char byte = 0;
  EXPECT_EQ(recv(far.get(), &byte, 1, MSG_DONTWAIT), 0);
}

}  // namespace
}  // namespace sluice::test
