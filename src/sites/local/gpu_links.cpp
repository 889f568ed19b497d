#include "sites/local/gpu_links.h"

#include <algorithm>

#include "base/log.h"
#include "gpu/stage/devices.h"
#include "gpu/stage/executor.h"
#include "pipeline/state.h"

namespace sluice {
namespace {

GpuExecutor* gpu_executor_of(const Flow::Replica& replica) {
  return dynamic_cast<GpuExecutor*>(replica.executor.get());
}

class GpuLinker {
 public:
  GpuLinker(const Pipeline& pipeline, Flow& flow) : pipeline_(pipeline), flow_(flow) {}

  void link(Port port, const Flow::Replica& sender, GpuExecutor& executor) {
    GpuExecutor::Delivery delivery{.to_host = false};
    for (std::size_t i = 0; i < pipeline_.outputs.size(); ++i) {
      if (pipeline_.outputs[i] != port) continue;
      const auto state = std::ranges::find(pipeline_.states, i, &Pipeline::State::output);
      const bool stays = state != pipeline_.states.end() && pipeline_.max_state_bytes &&
                         !executor.reads_on_host(binding_of(pipeline_, *state)) &&
                         !executor.checks_on_host(binding_of(pipeline_, *state));
      (stays ? delivery.on_gpu : delivery.to_host) = true;
    }
    for (std::size_t stage = port.stage + 1; stage < pipeline_.stages.size(); ++stage) {
      const Stage& reader = pipeline_.stages[stage];
      for (std::size_t input = 0; input < reader.bindings.size(); ++input) {
        if (reader.bindings[input].source != port) continue;
        for (const Flow::Replica& receiver : flow_.stages[stage].replicas) {
          const bool direct = with_context(reader.where.text(), [&] {
            return connect(sender, receiver, input, choice_for(reader, port));
          });
          (direct ? delivery.on_gpu : delivery.to_host) = true;
          if (direct && gpu_executor_of(receiver)->checks_on_host(input)) delivery.to_host = true;
        }
      }
    }
    executor.deliver(port.index, delivery);
  }

 private:
  LinkChoice choice_for(const Stage& reader, Port port) const {
    const auto found = reader.links.find(pipeline_.stages[port.stage].name);
    return found != reader.links.end() ? found->second : pipeline_.link;
  }

  // Returns whether the receiver takes the tensor from the sender's GPU.
  bool connect(const Flow::Replica& sender, const Flow::Replica& receiver, std::size_t input,
               LinkChoice choice) {
    GpuExecutor* const executor = gpu_executor_of(receiver);
    if (executor == nullptr || executor->reads_on_host(input)) return false;
    const auto& [from, to] = std::tie(sender.device, receiver.device);
    if (from == to) return true;
    if (from.kind() != Device::Kind::kCuda || to.kind() != Device::Kind::kCuda) return false;
    std::shared_ptr<gpu::Link>& link = links_[{from.index(), to.index(), choice}];
    if (!link) {
      gpu::ProvenLink proven = link_gpus(from, to, choice);
      log::info("{} sends to {} by {}{}", from.name(), to.name(), gpu::name_of(proven.kind),
                proven.passed_over.empty() ? "" : " (" + proven.passed_over + ")");
      link = std::move(proven.link);
    }
    executor->receive(input, gpu_executor_of(sender)->gpu(), link);
    return true;
  }

  const Pipeline& pipeline_;
  Flow& flow_;
  std::map<std::tuple<int, int, LinkChoice>, std::shared_ptr<gpu::Link>> links_;
};

}  // namespace

void link_gpu_stages(const Pipeline& pipeline, Flow& flow) {
  GpuLinker linker(pipeline, flow);
  for (std::size_t stage = 0; stage < flow.stages.size(); ++stage) {
    for (const Flow::Replica& replica : flow.stages[stage].replicas) {
      GpuExecutor* const executor = gpu_executor_of(replica);
      if (executor != nullptr && pipeline.stages[stage].compute.order_by_events &&
          replica.device.kind() == Device::Kind::kCuda)
        executor->order_by_events();
      for (std::size_t output = 0; executor != nullptr && output < flow.stages[stage].outputs.size();
           ++output)
        linker.link({stage, output}, replica, *executor);
    }
  }
}

}  // namespace sluice
