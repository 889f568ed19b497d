// The parts of a worker that need no second process.

#include <sys/socket.h>
#include <sys/stat.h>

#include <random>
#include <thread>

#include "deployment/model_config.h"
#include "sites/worker/channel.h"
#include "sites/worker/messages.h"
#include "sites/worker/serialize.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

using namespace std::chrono_literals;
using worker::SharedHeap;

struct TwoViews {
  std::size_t blocks_in_use() const {
    struct stat status{};
    fstat(writer->file(), &status);
    return status.st_blocks;
  }

  std::shared_ptr<SharedHeap> writer =
      std::make_shared<SharedHeap>(SharedHeap::make_file(), SharedHeap::Role::kWriter);
  std::shared_ptr<BufferPool> pool = std::make_shared<BufferPool>(writer);
  SharedHeap reader{Descriptor(dup(writer->file())), SharedHeap::Role::kReader};
};

TEST(SharedHeap, RandomRangesNeverOverlapAndAllComeBack) {
  const TwoViews heap;
  std::mt19937 random(1);
  std::vector<std::span<unsigned char>> held;
  const auto free_one = [&] {
    std::swap(held[random() % held.size()], held.back());
    EXPECT_EQ(std::ranges::count(held.back(), held.back().size() % 251), held.back().size());
    heap.writer->deallocate(held.back().data(), held.back().size());
    held.pop_back();
  };
  for (int step = 0; step < 600; ++step) {
    if (!held.empty() && random() % 5 < 2) {
      free_one();
      continue;
    }
    const std::size_t size = 1 + (random() % 20'000);
    std::ranges::fill(held.emplace_back(static_cast<unsigned char*>(heap.writer->allocate(size)), size),
                      size % 251);
  }
  while (!held.empty()) free_one();
  EXPECT_EQ(heap.blocks_in_use(), 0);
  EXPECT_EQ(heap.writer->allocate(64U << 20U), heap.writer->start()) << "the free ranges were not joined";
}

TEST(SharedHeap, CopiesOnlyWhatLiesOutsideIt) {
  const TwoViews heap;
  Tensor inside = Tensor::allocate(DataType::kUint64, {1}, *heap.pool);
  const void* const address = inside.data().get();
  const worker::TensorRef ref = heap.writer->share(inside, *heap.pool);
  EXPECT_EQ(inside.data().get(), address);
  inside.elements<std::uint64_t>()[0] = 42;
  EXPECT_EQ(value_of(heap.reader.view(ref, nullptr)), 42);

  Tensor outside = number(7);
  EXPECT_EQ(value_of(heap.reader.view(heap.writer->share(outside, *heap.pool), nullptr)), 7);
  Tensor words = tensor_of<std::string>(DataType::kBytes, {"a", "", std::string("b\0c", 3)});
  const Tensor seen = heap.reader.view(heap.writer->share(words, *heap.pool), nullptr);
  EXPECT_THAT(seen.elements<std::string>(), testing::ElementsAre("a", "", std::string("b\0c", 3)));
}

TEST(SharedHeap, RefusesAReferenceThatADamagedWorkerMadeUp) {
  const TwoViews heap;
  EXPECT_THAT([&] { heap.reader.view({true, DataType::kUint8, {8}, UINT64_MAX - 3, 8}, nullptr); },
              fails_with("outside"));
  EXPECT_THAT([&] { heap.reader.view({true, DataType::kUint8, {1 << 20}, 0, 8}, nullptr); },
              fails_with("takes 1048576"));
  EXPECT_THAT([&] { heap.reader.view({true, DataType::kOpaque, {}, 0, 0}, nullptr); }, fails_with("outside"));
}

TEST(SharedHeap, OutlivesItsWriterOnlyWhereAnswersLie) {
  const TwoViews heap;
  constexpr std::size_t kGarbage = 8U << 20U;  // not from the pool, whose counts die with the writer
  std::fill_n(static_cast<char*>(heap.writer->allocate(kGarbage)), kGarbage, 1);
  const Tensor seven = number(7);
  Tensor answer(seven.type(), seven.shape(),
                {std::shared_ptr<void>(), heap.writer->allocate(seven.byte_count())});
  std::ranges::copy(seven.bytes(), answer.bytes().begin());
  const worker::TensorRef ref = heap.writer->share(answer, *heap.pool);
  heap.reader.discard_all_but({ref});
  EXPECT_LE(heap.blocks_in_use() * 512, 2 * 65536);
  EXPECT_EQ(value_of(heap.reader.view(ref, nullptr)), 7);
}

TEST(SharedHeapDeathTest, AFarAddressStillCrashes) {
  const TwoViews heap;
  const Tensor tensor = Tensor::allocate(DataType::kUint8, {8}, *heap.pool);
  EXPECT_DEATH(static_cast<volatile char*>(tensor.data().get())[1 << 20] = 1, "");
}

TEST(BufferPool, GivesASpikeBackOnceItHasLainIdle) {
  ManualClock clock;
  const TwoViews heap;
  constexpr std::size_t kSpike = 32U << 20U;
  static_cast<char*>(heap.pool->acquire(kSpike).get())[kSpike / 2] = 1;
  heap.pool->trim();
  EXPECT_GT(heap.blocks_in_use(), 0);
  clock.advance(BufferPool::kKeptFor);
  heap.pool->trim();
  EXPECT_EQ(heap.blocks_in_use(), 0);

  heap.pool->keep_at_least(2 * kSpike);
  static_cast<char*>(heap.pool->acquire(kSpike).get())[0] = 1;
  clock.advance(1h);
  heap.pool->trim();
  EXPECT_GT(heap.blocks_in_use(), 0) << "typical requests would fault their pages in again";
}

TEST(Channel, NeverBlocksItsSenderAndKeepsTheOrder) {
  std::array<int, 2> sockets{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
  worker::Channel daemon(Descriptor(sockets.at(0)), false);
  std::vector<std::string> messages;
  for (std::size_t size = 0; size < 3'000'000; size = (size * 3) + 1)
    daemon.send(messages.emplace_back(size, static_cast<char>(size)));

  const std::jthread echo([&] {
    worker::Channel peer(Descriptor(sockets.at(1)), true);
    for (std::size_t i = 0; i < messages.size(); ++i) peer.send(peer.receive(1h).value_or("none"));
  });
  for (const std::string& message : messages) EXPECT_TRUE(daemon.receive(1h) == message);
  EXPECT_THROW(daemon.receive(1h), worker::Channel::Closed);
}

TEST(Serialize, AConfigComesBackWholeAndAnySettingChangesIt) {
  ModelConfig config{.name = "m", .source = "a/b.onnx", .max_memory = 5};
  config.partition.devices = {Device::parse("cpu:0-3"), Device::parse("grpcs://host:1/far")};
  config.partition.sample.tensors = {{"x", tensor_of<std::string>(DataType::kBytes, {"one", "two"})}};
  config.limits.max_shapes["x"] = {32, 512};
  const auto copy = decode<ModelConfig>(encode(config));
  EXPECT_EQ(copy.source, config.source);
  EXPECT_EQ(copy.partition.devices, config.partition.devices);
  EXPECT_EQ(copy.partition.sample.tensors.at(0).tensor.elements<std::string>()[1], "two");
  EXPECT_EQ(copy.limits.max_shapes, config.limits.max_shapes);

  config.where = Location{"moved.yaml", 9};
  EXPECT_EQ(settings_of(config), settings_of(copy));
  config.opening.remote.in_flight += 1;
  EXPECT_NE(settings_of(config), settings_of(copy));
}

TEST(Serialize, ADamagedMessageIsRefusedOrHarmless) {
  const std::string whole =
      encode(worker::Event(worker::RunEnded{.error = Error(ErrorCode::kInvalid, "text"),
                                            .outputs = {{true, DataType::kFloat32, {2, 3}, 128, 24}}}));
  int refused = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string damaged = whole;
    damaged[i] = damaged[i] == 0 ? '\1' : '\0';  // a bool stays one
    try {
      decode<worker::Event>(damaged);
    } catch (const cereal::Exception&) {  // and not bad_alloc
      ++refused;
    }
  }
  EXPECT_GT(refused, 10);
}

}  // namespace
}  // namespace sluice::test
