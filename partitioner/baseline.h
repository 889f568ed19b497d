#pragma once

#include "partitioner/cutter.h"
#include "partitioner/plan.h"

namespace sluice {

// What a source does with one request on one core, as it was given. A stage that needs a GPU has one. Every
// plan is compared with that.
class Baseline {
 public:
  // The pipeline must outlive this. It runs on the first of the devices that suit it.
  Baseline(const Pipeline& pipeline, const SampleHints& hints, const std::vector<Device>& devices);

  const Device& core() const { return core_; }

  // With every stage on `cpus`, or on one GPU if it needs that.
  Pipeline on_cpus(Pipeline pipeline, const Device& cpus) const;

  const Pipeline& pipeline() const { return pipeline_; }
  const Sample& sample() const { return sample_; }
  std::uint64_t weight_bytes() const;
  std::uint64_t working_bytes() const { return working_bytes_; }

  // So many copies of the sample, joined.
  std::vector<NamedTensor> batch_of(std::size_t size) const;

  // From 1 to `most`, doubling. Only 1, with a warning, if requests cannot be joined.
  std::vector<std::size_t> batch_sizes(std::size_t most) const;

  // Gives stages that were cut from the source the source's link and precision.
  void pass_settings_to(Pipeline& stages) const;

  // Throws unless the stages that the cutter made, which `running` runs, give the sample's answer. Where a
  // GPU rounds differently, they must come near it, and give it on the CPU.
  Check check(const Pipeline& stages, Scheduler& running, const Cutter& cutter) const;
  Plan checked(Plan plan, const Cutter& cutter) const;  // here, if it is for other hosts

 private:
  using Comparison = std::function<double(const NamedTensor& expected, const Tensor& actual)>;

  // Returns the largest difference of an output from the sample's.
  double compare(const std::vector<Tensor>& outputs, const Cutter& cutter,
                 const Comparison& comparison) const;

  const Pipeline& pipeline_;
  Device core_;
  std::vector<Device> gpus_;
  Sample sample_;
  std::uint64_t working_bytes_ = 0;
};

// Throws, saying how much is missing, unless weights of this size fit in so much memory.
void require_memory(std::uint64_t weight_bytes, std::uint64_t usable_bytes);

}  // namespace sluice
