#include "partitioner/baseline.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "partitioner/batch_probe.h"
#include "partitioner/compare.h"
#include "partitioner/engines.h"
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

// Measuring a model whole takes up to three copies of its weights.
std::uint64_t piece_bytes_for(const Pipeline& pipeline, const MemoryLimits& memory) {
  const std::optional<std::uint64_t> own =
      pipeline.stages.size() == 1 ? pipeline.stages.front().memory : std::nullopt;
  const std::uint64_t here = std::min(usable_memory_bytes(), own.value_or(UINT64_MAX));
  const std::uint64_t on_a_device = memory.largest().value_or(UINT64_MAX);
  if (pipeline.weight_bytes() <= std::min(here / 3, on_a_device)) return 0;
  return std::max<std::uint64_t>(1, std::min(here, on_a_device) / 8);
}

Baseline::Baseline(const Pipeline& pipeline, const PartitionOptions& options,
                   const std::vector<Device>& devices)
    : pipeline_(pipeline),
      core_(first_core(devices)),
      gpus_(gpus_among(devices)),
      piece_bytes_(piece_bytes_for(pipeline, options.memory)) {
  if (works_in_pieces()) log::info("working in pieces of {}", format_bytes(piece_bytes_));
  const auto running = launch(on_cpus(pipeline, core_));
  sample_ = find_sample(pipeline, options.sample, *running);
  for (const History::Stage& stage : running->runner().history().stages)
    working_bytes_ += stage.working_bytes;

  const std::vector<Tensor> inputs = arrange_inputs(pipeline.signature, sample_.inputs);
  for (const auto& [input, output] : pipeline.states) {
    if (pipeline.language) {
      constexpr std::size_t kLeastContext = 1024;
      const std::size_t context =
          options.memory.context.value_or(std::min(kLeastContext, pipeline.language->context));
      const bool is_copied = pipeline.language->attention == Language::Attention::kConcatenated;
      state_bytes_[pipeline.signature.inputs[input].name] =
          static_cast<double>(token_bytes_of(pipeline.signature.inputs[input]) * (is_copied ? 2 : 1) *
                              context * options.memory.sequences);
      continue;
    }
    const Shape& before = inputs[input].shape();
    const Shape& after = sample_.outputs[output].shape();
    auto bytes = static_cast<double>(payload_bytes(sample_.outputs[output]) * options.memory.sequences);
    const auto grown = std::ranges::mismatch(before, after).in2;
    if (options.memory.context && grown != after.end() && *grown > 0)
      bytes *= static_cast<double>(*options.memory.context) / static_cast<double>(*grown);
    state_bytes_[pipeline.signature.inputs[input].name] = bytes;
  }
}

std::unique_ptr<Cutter> Baseline::make_cutter(CutFor use, bool counts_state) const {
  const Model& model = *pipeline_.stages.front().model;
  auto cutter = engine_for(model).make_cutter(model, sample_.inputs, use);
  cutter->keep_whole(state_names_of(pipeline_),
                     counts_state ? state_bytes_ : std::map<std::string, double>());
  cutter->work_in_pieces(piece_bytes_);
  return cutter;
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
  pipeline.piece_bytes = piece_bytes_;
  return as_written(std::move(pipeline));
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
  if (pipeline_.stages.size() > 1) return;  // a pipeline's stages keep their own
  for (Stage& stage : stages.stages) stage.compute = pipeline_.stages.front().compute;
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
      if (!rounds_differently(stages)) throw;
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
  Pipeline here = plan.pipeline.has_remote_replica() ? on_cpus(plan.pipeline, core_) : plan.pipeline;
  here.piece_bytes = piece_bytes_;
  plan.check = check(here, *launch(here), cutter);
  return plan;
}

}  // namespace sluice
