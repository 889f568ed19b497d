#include "runtime/launch.h"

#include <algorithm>
#include <map>

#include "core/text.h"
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

std::vector<Flow::Replica> make_replicas(const Stage& stage, const std::map<int, int>& replicas_by_cpu) {
  ExecutorRequest request{.devices = stage.devices};
  for (const Binding& binding : stage.bindings) request.inputs.push_back(binding.input);
  for (const Device& device : stage.devices) {
    request.cores_shared |=
        std::ranges::any_of(device.cpus(), [&](int cpu) { return replicas_by_cpu.at(cpu) > 1; });
  }
  auto executors = with_context(stage.where.text(), [&] { return stage.model->make_executors(request); });
  std::vector<Flow::Replica> replicas;
  for (std::size_t i = 0; i < executors.size(); ++i) {
    replicas.push_back({std::move(executors[i]), stage.devices[i]});
  }
  return replicas;
}

}  // namespace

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
    Flow::Stage wired{.name = stage.name,
                      .replicas = make_replicas(stage, replicas_by_cpu),
                      .weight_bytes = stage.model->weight_bytes()};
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
