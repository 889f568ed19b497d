#include "server/connections.h"

#include <poll.h>

#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using namespace std::chrono_literals;

// Room for one connection over loopback, unless a test makes more.
class FewConnections : public testing::Test {
 protected:
  struct Ends {
    Descriptor near;
    Descriptor far;
    std::shared_ptr<Client> client;
  };

  FewConnections() {
    const SocketAddress any_port = resolve_addresses("127.0.0.1:0").front();
    EXPECT_EQ(bind(listener.get(), any_port.generic(), any_port.length), 0);
    EXPECT_EQ(listen(listener.get(), 1), 0);
  }

  Ends connect_one() {
    Ends ends{.far = Descriptor(socket(AF_INET, SOCK_STREAM, 0))};
    const SocketAddress address = SocketAddress::of(listener.get());
    EXPECT_EQ(connect(ends.far.get(), address.generic(), address.length), 0);
    ends.near = Descriptor(accept(listener.get(), nullptr, nullptr));
    ends.client = connections.admit(ends.near, SocketAddress::peer_of(ends.near.get()), Client::Door::kOpen);
    return ends;
  }

  static void send_unread_request(const Ends& ends) {
    ASSERT_EQ(send(ends.far.get(), "GET", 3, 0), 3);
    pollfd arrival{.fd = ends.near.get(), .events = POLLIN};
    ASSERT_EQ(poll(&arrival, 1, -1), 1);
  }

  ManualClock clock;
  Descriptor listener{socket(AF_INET, SOCK_STREAM, 0)};
  Connections connections{1};
};

TEST_F(FewConnections, ASilentOneSoonMakesWay) {
  const Ends silent = connect_one();
  clock.advance(100ms);
  EXPECT_FALSE(connect_one().client->over_limit);
  char byte = 0;
  EXPECT_EQ(recv(silent.far.get(), &byte, 1, 0), 0);
}

TEST_F(FewConnections, ARequestThatIsNotReadYetKeepsItsPlaceForTheGrace) {
  const Ends first = connect_one();
  send_unread_request(first);
  clock.advance(Client::kGrace - 1ms);
  const Ends second = connect_one();
  EXPECT_TRUE(second.client->over_limit);
  clock.advance(1ms);
  connections.promote();
  EXPECT_FALSE(second.client->over_limit);
}

TEST_F(FewConnections, ASilentOneMakesWayThoughAnOlderOneKeepsItsPlace) {
  connections = Connections(2);
  const Ends older = connect_one();
  send_unread_request(older);
  clock.advance(100ms);
  const Ends silent = connect_one();
  clock.advance(100ms);
  ASSERT_FALSE(connect_one().client->over_limit);
  char byte = 0;
  EXPECT_EQ(recv(silent.far.get(), &byte, 1, 0), 0);
  EXPECT_EQ(recv(older.far.get(), &byte, 1, MSG_DONTWAIT), -1);
}

}  // namespace
}  // namespace sluice::test
