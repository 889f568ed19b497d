#pragma once

#include "engines/cutter.h"
#include "partitioner/plan.h"

namespace sluice {

// The reference for every plan: the uncut source, run on one request and one core (or GPU, if it needs one).
class Baseline {
 public:
  // `pipeline` must outlive the baseline, and runs on the first of `devices` that suits it.
  Baseline(const Pipeline& pipeline, const PartitionOptions& options, const std::vector<Device>& devices);

  const Device& core() const { return core_; }

  // Moves every stage to `cpus`, or to one GPU if the stage needs one. They run as they are written.
  Pipeline on_cpus(Pipeline pipeline, const Device& cpus) const;

  const Pipeline& pipeline() const { return pipeline_; }
  const Sample& sample() const { return sample_; }
  std::uint64_t working_bytes() const { return working_bytes_; }
  bool works_in_pieces() const { return piece_bytes_ > 0; }

  // The room for each state of the options' sequences, by its input.
  const std::map<std::string, double>& state_bytes() const { return state_bytes_; }

  // For a source of one stage.
  std::unique_ptr<Cutter> make_cutter(CutFor use, bool counts_state = true) const;

  // Joins `size` copies of the sample into one batch.
  std::vector<NamedTensor> batch_of(std::size_t size) const;

  // Batch sizes from 1 to `most`, doubling. Only 1, with a warning, if requests cannot be batched.
  std::vector<std::size_t> batch_sizes(std::size_t most) const;

  // Gives stages that were cut from the source the source's link, way of computing and word on rows.
  void pass_settings_to(Pipeline& stages) const;

  // Throws unless the cut `stages`, loaded in `running`, give the sample's answer. Where a GPU or
  // another engine rounds differently, they must come near that answer, and match it on a core as written.
  Check check(const Pipeline& stages, Batcher& running, const Cutter& cutter) const;
  // Runs check() on the plan and records the result. A plan for other hosts is checked on this one.
  Plan checked(Plan plan, const Cutter& cutter) const;

 private:
  using Comparison = std::function<double(const NamedTensor& expected, const Tensor& actual)>;

  // Returns the largest difference of an output from the sample's.
  double compare(const std::vector<Tensor>& outputs, const Cutter& cutter,
                 const Comparison& comparison) const;

  const Pipeline& pipeline_;
  Device core_;
  std::vector<Device> gpus_;
  std::uint64_t piece_bytes_;
  Sample sample_;
  std::map<std::string, double> state_bytes_;
  std::uint64_t working_bytes_ = 0;
};

// 0 if a trial may load the whole pipeline, and otherwise how much of it at a time: see Pipeline.
std::uint64_t piece_bytes_for(const Pipeline& pipeline, const MemoryLimits& memory = {});

// Throws, saying how much memory is missing, unless the weights fit.
void require_memory(std::uint64_t weight_bytes, std::uint64_t usable_bytes);

}  // namespace sluice
