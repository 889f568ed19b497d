#include "runtime/launch.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "engines/remote/engine.h"
#include "gpu/devices.h"
#include "runtime/gpu_links.h"
#include "runtime/layout_links.h"

namespace sluice {
namespace {

void require_devices(const Pipeline& pipeline) {
  for (const Stage& stage : pipeline.stages) {
    if (stage.devices.empty()) fail(ErrorCode::kInternal, "stage {} has no device", quote(stage.name));
    for (const Device& device : stage.devices) {
      with_context(stage.where.text(), [&] {
        require_device(device);
        stage.model->require_runs_on(device);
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
  remote::Contract contract{.name = stage.name,
                            .outputs = std::vector<std::optional<TensorSpec>>(signature.outputs.size()),
                            .checksum = stage.checksum};
  for (const Binding& binding : stage.bindings) contract.inputs.push_back(signature.inputs[binding.input]);
  const auto read = [&](Port port) {
    if (port.stage == index) contract.outputs[port.index] = signature.outputs[port.index];
  };
  std::ranges::for_each(pipeline.outputs, read);
  for (const Stage& reader : pipeline.stages) std::ranges::for_each(reader.bindings, read, &Binding::source);
  return contract;
}

std::vector<Flow::Replica> make_replicas(const Pipeline& pipeline, std::size_t index,
                                         const std::map<int, int>& replicas_by_cpu) {
  const Stage& stage = pipeline.stages[index];
  ExecutorRequest request{.devices = stage.devices, .precision = stage.precision};
  std::erase_if(request.devices, std::mem_fn(&Device::is_remote));
  for (const Binding& binding : stage.bindings) request.inputs.push_back(binding.input);
  for (const int cpu : cpus_of(stage.devices)) request.cores_shared |= replicas_by_cpu.at(cpu) > 1;
  std::vector<std::unique_ptr<Executor>> local;
  if (!request.devices.empty()) local = stage.model->make_executors(request);
  std::vector<Flow::Replica> replicas;
  auto next = local.begin();
  for (const Device& device : stage.devices) {
    replicas.push_back({device.is_remote()
                            ? remote::make_executor(device, contract_of(pipeline, index), pipeline.remote)
                            : std::move(*next++),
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

std::unique_ptr<Scheduler> launch(const Pipeline& pipeline, std::size_t queue_limit) {
  require_devices(pipeline);
  return launch_linked(link_layouts(pipeline), queue_limit);
}

std::unique_ptr<Scheduler> launch_linked(const Pipeline& linked, std::size_t queue_limit) {
  const std::map<int, int> replicas_by_cpu = count_replicas_by_cpu(linked);
  Flow flow{.input_count = linked.signature.inputs.size()};
  const auto value_of = [&](Port port) {
    return port.from_request() ? port.index : flow.stages[port.stage].outputs[port.index];
  };
  std::size_t next_value = flow.input_count;
  for (const Stage& stage : linked.stages) {
    Flow::Stage wired{
        .name = stage.name,
        .replicas = with_context(stage.where.text(),
                                 [&] { return make_replicas(linked, flow.stages.size(), replicas_by_cpu); }),
        .weight_bytes = stage.is_remote() ? 0 : stage.model->weight_bytes()};
    for (const Binding& binding : stage.bindings) wired.inputs.push_back(value_of(binding.source));
    for (std::size_t i = 0; i < stage.model->signature().outputs.size(); ++i) {
      wired.outputs.push_back(next_value++);
    }
    flow.stages.push_back(std::move(wired));
  }
  for (const Port output : linked.outputs) flow.outputs.push_back(value_of(output));
  link_gpu_stages(linked, flow);
  return std::make_unique<Scheduler>(std::move(flow), queue_limit);
}

}  // namespace sluice
