#include "sites/local/launch.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "decoder/stage.h"
#include "engines/registry.h"
#include "gpu/stage/devices.h"
#include "pipeline/bundle.h"
#include "pipeline/state.h"
#include "sites/local/gpu_links.h"
#include "sites/local/states.h"
#include "sites/remote/remote.h"

namespace sluice {
namespace {

void require_devices(const Pipeline& pipeline) {
  for (const Stage& stage : pipeline.stages) {
    if (stage.devices.empty()) fail(ErrorCode::kInternal, "stage {} has no device", quote(stage.name));
    for (const Device& device : stage.devices) {
      with_context(stage.where.text(), [&] {
        require_device(device);
        require_runs_on(*stage.model, device);
      });
    }
  }
}

std::map<int, int> count_replicas_by_cpu(const Pipeline& pipeline) {
  std::map<int, int> counts;
  for (const Stage& stage : pipeline.stages) {
    for (const Device& device : stage.devices) {
      for (const int cpu : device.cpus()) ++counts[cpu];
    }
  }
  return counts;
}

remote::Contract contract_of(const Pipeline& pipeline, std::size_t index) {
  const Stage& stage = pipeline.stages[index];
  const Signature& signature = stage.model->signature();
  remote::Contract contract{
      .name = stage.name,
      .outputs = std::vector<std::optional<TensorSpec>>(signature.outputs.size()),
  };
  for (const Binding& binding : stage.bindings) {
    TensorSpec& input = contract.inputs.emplace_back(signature.inputs[binding.input]);
    if (!is_state(pipeline, binding.source)) continue;
    input.optional = true;
    contract.state.insert(input.name);
  }
  const auto read = [&](Port port) {
    if (port.stage == index) contract.outputs[port.index] = signature.outputs[port.index];
  };
  for (std::size_t i = 0; i < pipeline.outputs.size(); ++i) {
    if (!is_state_output(pipeline, i)) read(pipeline.outputs[i]);
  }
  for (const Stage& reader : pipeline.stages) std::ranges::for_each(reader.bindings, read, &Binding::source);
  return contract;
}

std::vector<Flow::Replica> make_replicas(const Pipeline& pipeline, std::size_t index,
                                         const std::map<int, int>& replicas_by_cpu) {
  const Stage& stage = pipeline.stages[index];
  ExecutorRequest request{
      .devices = stage.devices, .compute = stage.compute, .piece_bytes = pipeline.piece_bytes};
  std::erase_if(request.devices, std::mem_fn(&Device::is_remote));
  for (const Binding& binding : stage.bindings) request.inputs.push_back(binding.input);
  for (const int cpu : cpus_of(stage.devices)) request.cores_shared |= replicas_by_cpu.at(cpu) > 1;
  std::vector<std::unique_ptr<Executor>> local;
  if (!request.devices.empty()) {
    const auto* decoder = dynamic_cast<const DecoderStage*>(stage.model.get());
    local = decoder != nullptr ? decoder->make_executors(request)
                               : engine_for(stage).make_executors(*stage.model, request);
  }
  remote::Contract contract = contract_of(pipeline, index);
  if (stage.has_remote_replica()) contract.checksum = checksum_of(stage);
  std::vector<Flow::Replica> replicas;
  auto next = local.begin();
  for (const Device& device : stage.devices) {
    replicas.push_back(
        {device.is_remote() ? remote::make_executor(device, contract, pipeline.remote) : std::move(*next++),
         device});
  }
  return replicas;
}

}  // namespace

void require_fit_for_hosts(const Pipeline& pipeline) {
  for (std::size_t index = 0; index < pipeline.stages.size(); ++index) {
    const Stage& stage = pipeline.stages[index];
    if (stage.has_remote_replica())
      with_context("stage " + quote(stage.name),
                   [&] { remote::require_plain_tensors(contract_of(pipeline, index)); });
  }
}

std::unique_ptr<Scheduler> make_scheduler(const Pipeline& pipeline) {
  require_devices(pipeline);
  return schedule(pipeline.runs_steps() ? for_steps(pipeline) : compile(pipeline));
}

std::unique_ptr<Batcher> launch(const Pipeline& pipeline, std::size_t queue) {
  return std::make_unique<Batcher>(make_scheduler(pipeline), Batcher::Options{queue});
}

std::unique_ptr<Scheduler> schedule(const Pipeline& compiled) {
  const std::map<int, int> replicas_by_cpu = count_replicas_by_cpu(compiled);
  Flow flow{.input_count = compiled.signature.inputs.size(),
            .is_inline = compiled.is_inline,
            .states = states_of(compiled),
            .max_state_bytes = compiled.max_state_bytes.value_or(0),
            .lane_input = compiled.runs_steps() ? std::optional(kLaneInput) : std::nullopt};
  const auto value_of = [&](Port port) {
    return port.from_request() ? port.index : flow.stages[port.stage].outputs[port.index];
  };
  std::size_t next_value = flow.input_count;
  for (const Stage& stage : compiled.stages) {
    Flow::Stage wired{
        .name = stage.name,
        .replicas = with_context(
            stage.where.text(), [&] { return make_replicas(compiled, flow.stages.size(), replicas_by_cpu); }),
        .weight_bytes = stage.is_remote() ? 0 : stage.model->weight_bytes()};
    for (const Binding& binding : stage.bindings) wired.inputs.push_back(value_of(binding.source));
    for (std::size_t i = 0; i < stage.model->signature().outputs.size(); ++i) {
      wired.outputs.push_back(next_value++);
    }
    flow.stages.push_back(std::move(wired));
  }
  for (const Port output : compiled.outputs) flow.outputs.push_back(value_of(output));
  link_gpu_stages(compiled, flow);
  remote::link_hosts(flow);
  return std::make_unique<Scheduler>(std::move(flow));
}

}  // namespace sluice
