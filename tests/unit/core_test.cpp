#include <thread>

#include "base/files.h"
#include "base/scratch_dir.h"
#include "base/snapshot.h"
#include "base/text.h"
#include "platform/cgroup.h"
#include "tensor/buffer_pool.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

TEST(Device, ReadsAndWritesCpuLists) {
  EXPECT_EQ(Device::parse(" CPU:8, 0-3,2 ").name(), "cpu:0-3,8");
  EXPECT_EQ(Device::parse("cpu").cpus(), usable_cpus());
  for (const char* text :
       {"", "0", "cpu:", "cpu:-1", "cpu:3-1", "cpu:1-2-3", "cpu:0,", "cpu:0-99999999", "cpus"}) {
    EXPECT_THAT([&] { Device::parse(text); }, fails_with("is not a device")) << text;
  }
}

TEST(Text, SuggestsTheNearestName) {
  EXPECT_EQ(suggest("devcie", {"model", "device"}), "did you mean 'device'?");
  EXPECT_EQ(suggest("q", {"a", "b"}), "choose from 'a', 'b'");
  EXPECT_EQ(quote("a\nb\x1b"), R"('a\x0ab\x1b')");
}

TEST(Shape, CountsDoNotOverflow) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 32U;
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 5}), 0);
  EXPECT_THAT([] { element_count({kHuge, kHuge}); }, fails_with("too many elements"));
  EXPECT_THAT([] { element_count({-1, -1}); }, fails_with("negative"));
}

TEST(BufferPool, ReusesAlignedBuffersOfOneClass) {
  for (std::size_t size = 1; size < 100'000; size = (size * 9 / 8) + 1) {
    BufferPool pool;
    std::shared_ptr<void> buffer = pool.acquire(size);
    const void* address = buffer.get();
    std::fill_n(static_cast<char*>(buffer.get()), size, 'x');
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % 64, 0);
    EXPECT_NE(pool.acquire(size).get(), address);
    buffer.reset();
    EXPECT_EQ(pool.acquire(size).get(), address);
  }
}

TEST(BufferPool, AThreadThatEndsGivesItsSmallBuffersToOthers) {
  constexpr std::size_t kSize = 700;
  const auto address_on_a_new_thread = [] {
    const void* address = nullptr;
    std::thread([&] { address = BufferPool::global().acquire(kSize).get(); }).join();
    return address;
  };
  const void* const first = address_on_a_new_thread();
  EXPECT_EQ(address_on_a_new_thread(), first);
}

CgroupLimits limits_of(const std::vector<std::pair<const char*, const char*>>& files) {
  const ScratchDir root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    write_file(root.path() / name, text);
  }
  return read_cgroup_limits(root.path());
}

TEST(Cgroup, Version2TakesTheTightestAncestor) {
  const CgroupLimits limits = limits_of({{"proc/self/cgroup", "0::/a/b\n"},
                                         {"sys/fs/cgroup/a/cpu.max", "150000 100000\n"},
                                         {"sys/fs/cgroup/a/memory.max", "max\n"},
                                         {"sys/fs/cgroup/a/b/cpu.max", "400000 100000\n"},
                                         {"sys/fs/cgroup/a/b/memory.high", "4096\n"}});
  EXPECT_EQ(limits.cpus, 1.5);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(Cgroup, TheFileCacheCountsAsFree) {
  const CgroupLimits limits =
      limits_of({{"proc/self/cgroup", "0::/a\n"},
                 {"sys/fs/cgroup/a/memory.max", "1000\n"},
                 {"sys/fs/cgroup/a/memory.current", "900\n"},
                 {"sys/fs/cgroup/a/memory.stat", "shmem 50\ninactive_file 200\nactive_file 100\n"}});
  EXPECT_EQ(limits.free_memory_bytes, 400);
}

TEST(Snapshot, KeepsWhatItTookAndKnowsWhenThatIsStale) {
  const std::filesystem::path file = testing::TempDir() + fmt::format("snapshot-{}", getpid());
  write_file(file, "old");
  Snapshot snapshot(Snapshot::Mode::kCopy);
  snapshot.take(file);
  EXPECT_FALSE(snapshot.is_stale());
  write_file(file, "newer");
  EXPECT_TRUE(snapshot.is_stale());
  EXPECT_EQ(MappedFile(snapshot.take(file).path).text(), "old");
  EXPECT_FALSE(unchanged(snapshot.checksums()));
  write_file(file, "old");
  EXPECT_TRUE(unchanged(snapshot.checksums()));
  std::filesystem::remove(file);
}

TEST(Cgroup, Version1KnowsItsWordsForUnlimited) {
  const CgroupLimits limits =
      limits_of({{"proc/self/cgroup", "4:memory:/\n2:cpu,cpuacct:/a\n"},
                 {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                 {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us", "50000\n"},
                 {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.cpus, 0.5);
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
}

}  // namespace
}  // namespace sluice::test
