#pragma once

#include "gpu/stream_set.h"

namespace sluice::gpu::test {

using Words = std::vector<std::uint32_t>;

// One stage of the tests' pipelines, on either kind of device: sum = a * factor + b, `rounds` times over.
class MixStage {
 public:
  MixStage(std::shared_ptr<Gpu> gpu, std::uint32_t factor, std::uint32_t rounds = 1);

  StreamSet& streams() { return streams_; }
  BufferPtr compute(GpuRun& gpu_run, const BufferPtr& a, const BufferPtr& b, std::uint32_t count);
  Words expected(Words a, const Words& b) const;

 private:
  StreamSet streams_;
  std::uint32_t factor_;
  std::uint32_t rounds_;
  std::shared_ptr<Program> program_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace sluice::gpu::test
