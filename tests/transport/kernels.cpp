#include "tests/transport/kernels.h"

#include "tests/transport/double/twin.h"

namespace sluice::gpu::test {
namespace {

constexpr std::size_t kBlockSize = 64;

constexpr std::string_view kOpenCl = R"(
__kernel void mix_words(__global uint* sum, __global const uint* a, __global const uint* b, uint count, uint factor, uint rounds) {
  const size_t i = get_global_id(0);
  if (i >= count) return;
  uint value = a[i];
  for (uint round = 0; round < rounds; ++round) value = value * factor + b[i];
  sum[i] = value;
})";

constexpr std::string_view kPtx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry mix_words( .param .u64 sum, .param .u64 a, .param .u64 b, .param .u32 count, .param .u32 factor, .param .u32 rounds )
{
  .reg .pred %p;
  .reg .u32 %r<8>;
  .reg .u64 %d<2>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.u32 %r0, %r0, %r1, %r2;
  ld.param.u32 %r3, [count];
  setp.ge.u32 %p, %r0, %r3;
  @%p ret;
  mul.wide.u32 %d0, %r0, 4;
  ld.param.u64 %d1, [a];
  add.u64 %d1, %d1, %d0;
  ld.u32 %r4, [%d1];
  ld.param.u64 %d1, [b];
  add.u64 %d1, %d1, %d0;
  ld.u32 %r5, [%d1];
  ld.param.u32 %r6, [factor];
  ld.param.u32 %r7, [rounds];
again:
  mad.lo.u32 %r4, %r4, %r6, %r5;
  sub.u32 %r7, %r7, 1;
  setp.ne.u32 %p, %r7, 0;
  @%p bra again;
  ld.param.u64 %d1, [sum];
  add.u64 %d1, %d1, %d0;
  st.u32 [%d1], %r4;
  ret;
})";

}  // namespace

extern "C" [[gnu::visibility("default")]] void mix_words_twin(const TwinCall& call) {
  const auto words = [&](int i) { return *static_cast<std::uint32_t**>(call.arguments[i]); };
  const auto number = [&](int i) { return *static_cast<std::uint32_t*>(call.arguments[i]); };
  const unsigned i = (call.block_index[0] * call.block_size[0]) + call.thread_index[0];
  if (i >= number(3)) return;
  std::uint32_t value = words(1)[i];
  for (std::uint32_t round = 0; round < number(5); ++round) value = (value * number(4)) + words(2)[i];
  words(0)[i] = value;
}

MixStage::MixStage(std::shared_ptr<Gpu> gpu, std::uint32_t factor, std::uint32_t rounds)
    : streams_(std::move(gpu)),
      factor_(factor),
      rounds_(rounds),
      program_(streams_.gpu->context().load(streams_.gpu->api() == Api::kCuda ? kPtx : kOpenCl)),
      kernel_(program_->kernel("mix_words")) {}

BufferPtr MixStage::compute(GpuRun& gpu_run, const BufferPtr& a, const BufferPtr& b, std::uint32_t count) {
  BufferPtr sum;
  gpu_run.compute(std::array{a, b}, [&](Stream& stream) {
    sum = gpu_run.output(count * sizeof count);
    std::array memory{sum->data(), a->data(), b->data()};
    const auto address_of = [&](std::size_t i) { return static_cast<void*>(&memory.at(i)); };
    std::array<void*, 6> arguments{address_of(0), address_of(1), address_of(2), &count, &factor_, &rounds_};
    constexpr std::array<std::size_t, 6> kSizes{8, 8, 8, 4, 4, 4};
    stream.launch(*kernel_, {{(count / kBlockSize) + 1, 1, 1}, {kBlockSize, 1, 1}, 0, arguments, kSizes});
  });
  return sum;
}

Words MixStage::expected(Words a, const Words& b) const {
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::uint32_t round = 0; round < rounds_; ++round) a[i] = (a[i] * factor_) + b[i];
  }
  return a;
}

}  // namespace sluice::gpu::test
