#include "partitioner/baseline.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "partitioner/batch_probe.h"
#include "partitioner/compare.h"
#include "platform/machine.h"
#include "sites/local/launch.h"

namespace sluice {

void require_memory(std::uint64_t weight_bytes, std::uint64_t usable_bytes) {
  if (weight_bytes <= usable_bytes) return;
  fail(
      "the model does not fit: its weights take {} and this process may use {}, so at least {} of memory is "
      "missing",
      format_bytes(weight_bytes), format_bytes(usable_bytes), format_bytes(weight_bytes - usable_bytes));
}

Baseline::Baseline(const Pipeline& pipeline, const SampleHints& hints, const std::vector<Device>& devices)
    : pipeline_(pipeline), core_(first_core(devices)), gpus_(gpus_among(devices)) {
  require_memory(weight_bytes(), usable_memory_bytes());
  const auto running = launch(on_cpus(pipeline, core_));
  sample_ = find_sample(pipeline, hints, *running);
  for (const History::Stage& stage : running->runner().history().stages)
    working_bytes_ += stage.working_bytes;
}

Pipeline Baseline::on_cpus(Pipeline pipeline, const Device& cpus) const {
  for (Stage& stage : pipeline.stages) {
    const auto named =
        std::ranges::find_if(gpus_, [&](const Device& gpu) { return runs_on(*stage.model, gpu); });
    std::erase_if(stage.devices, std::mem_fn(&Device::is_remote));
    if (!needs_gpu(*stage.model)) {
      stage.devices = {cpus};
    } else if (named != gpus_.end()) {
      stage.devices = {*named};
    }
  }
  assign_gpus_to_unplaced(pipeline);
  for (Stage& stage : pipeline.stages) stage.devices.resize(1);
  return pipeline;
}

std::uint64_t Baseline::weight_bytes() const {
  std::uint64_t bytes = 0;
  for (const Stage& stage : pipeline_.stages) bytes += stage.model->weight_bytes();
  return bytes;
}

std::vector<NamedTensor> Baseline::batch_of(std::size_t size) const {
  std::vector<NamedTensor> inputs = sample_.inputs;
  if (size == 1) return inputs;
  for (NamedTensor& input : inputs) {
    const TensorList one{input.tensor};
    input.tensor = join_rows(std::vector(size, &one)).front();
  }
  return inputs;
}

std::vector<std::size_t> Baseline::batch_sizes(std::size_t most) const {
  if (most <= 1) return {1};
  try {
    const TensorList inputs = arrange_inputs(pipeline_.signature, sample_.inputs);
    if (const RowProof proof = prove_independent_rows(pipeline_); !proof.objection.empty())
      fail("{}", proof.objection);
    probe_rows(pipeline_.signature, inputs, *launch(on_cpus(pipeline_, core_)));
    if (rows_of(inputs) != 1) fail("the sample is a batch already; give one with a single row");
  } catch (const Error& error) {
    log::warning("planning without batches: {}", error.what());
    return {1};
  }
  std::vector<std::size_t> sizes;
  most = std::min(most, kLargestPlannedBatch);
  for (std::size_t size = 1; size < most; size *= 2) sizes.push_back(size);
  sizes.push_back(most);
  return sizes;
}

void Baseline::pass_settings_to(Pipeline& stages) const {
  stages.link = pipeline_.link;
  stages.rows_independent = pipeline_.rows_independent;
  if (pipeline_.stages.size() > 1) return;  // a pipeline's stages keep their own precision
  for (Stage& stage : stages.stages) stage.precision = pipeline_.stages.front().precision;
}

double Baseline::compare(const std::vector<Tensor>& outputs, const Cutter& cutter,
                         const Comparison& comparison) const {
  const std::set<std::string> random = cutter.random_outputs();
  double largest = 0;
  for (std::size_t i = 0; i < sample_.outputs.size(); ++i) {
    const NamedTensor expected{pipeline_.signature.outputs[i].name, sample_.outputs[i]};
    if (random.contains(expected.name)) {
      compare_kinds(expected, outputs.at(i));
    } else {
      largest = std::max(largest, comparison(expected, outputs.at(i)));
    }
  }
  return largest;
}

// However right the cut is, a GPU's rounding adds up over many layers, moves a quantised value by a step, and
// reorders a TopK.
Check Baseline::check(const Pipeline& stages, Batcher& running, const Cutter& cutter) const {
  return with_context("the stages do not match the uncut model", [&] {
    const std::vector<Tensor> inputs = arrange_inputs(pipeline_.signature, sample_.inputs);
    const std::vector<Tensor> outputs = running.run(inputs);
    const std::set<std::string> random = cutter.random_outputs();
    Check result{.random_outputs = {random.begin(), random.end()}};
    try {
      result.largest_difference = compare(outputs, cutter, compare_values);
    } catch (const Error& error) {
      if (!has_gpu_stage_that_cpus_can_run(stages)) throw;
      const std::set<std::string> discontinuous = cutter.discontinuous_outputs();
      compare(outputs, cutter, [&](const NamedTensor& expected, const Tensor& actual) {
        if (!discontinuous.contains(expected.name)) return compare_roughly(expected, actual);
        compare_finiteness(expected, actual);
        return 0.0;
      });
      result.largest_difference =
          compare(launch(on_cpus(stages, core_))->run(inputs), cutter, compare_values);
      result.gpu_difference = error.what();
    }
    return result;
  });
}

Plan Baseline::checked(Plan plan, const Cutter& cutter) const {
  log::info("checking {} against the uncut model", count_of(plan.pipeline.stages.size(), "stage"));
  pass_settings_to(plan.pipeline);
  plan.pipeline.states = pipeline_.states;
  const Pipeline here = plan.pipeline.has_remote_replica() ? on_cpus(plan.pipeline, core_) : plan.pipeline;
  plan.check = check(here, *launch(here), cutter);
  return plan;
}

}  // namespace sluice
