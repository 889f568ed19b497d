#pragma once

#include "devices/transport/conveyor.h"

namespace sluice::gpu::test {

using Words = std::vector<std::uint32_t>;

// One stage of the tests' pipelines, on either kind of device: sum = a * factor + b, `rounds` times over.
class MixStage {
 public:
  MixStage(std::shared_ptr<Gpu> gpu, std::uint32_t factor, std::uint32_t rounds = 1);

  Conveyor& conveyor() { return conveyor_; }
  BufferPtr compute(Trip& trip, const BufferPtr& a, const BufferPtr& b, std::uint32_t count);
  Words expected(Words a, const Words& b) const;

 private:
  Conveyor conveyor_;
  std::uint32_t factor_;
  std::uint32_t rounds_;
  std::shared_ptr<Program> program_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace sluice::gpu::test
