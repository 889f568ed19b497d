#include "deployment/bundle_samples.h"

#include "base/log.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "partitioner/baseline.h"
#include "profiler/crossings.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

bool is_hard_to_make_up(const Stage& stage) {
  return std::ranges::any_of(stage.bindings, [&](const Binding& binding) {
    const TensorSpec& spec = stage.model->signature().inputs[binding.input];
    if (binding.source.from_request() || stage.sample) return false;
    return !spec.dims || std::ranges::count_if(*spec.dims, &Dim::dynamic) > (is_floating(spec.type) ? 1 : 0);
  });
}

StoredSample storable(std::vector<NamedTensor> tensors) {
  std::erase_if(tensors, [](const NamedTensor& each) { return !each.tensor.present(); });
  const auto is_opaque = [](const NamedTensor& each) { return each.tensor.type() == DataType::kOpaque; };
  if (tensors.empty() || std::ranges::any_of(tensors, is_opaque)) return nullptr;
  return std::make_shared<const std::vector<NamedTensor>>(std::move(tensors));
}

}  // namespace

void attach_samples(Pipeline& pipeline, const PartitionOptions& options) {
  const SampleHints& hints = options.sample;
  if (pipeline.language) return;
  if (hints.empty() && std::ranges::none_of(pipeline.stages, is_hard_to_make_up)) return;
  if (!hints.tensors.empty()) pipeline.sample = storable(hints.tensors);
  Pipeline here = pipeline;
  here.piece_bytes = piece_bytes_for(pipeline, options.memory);
  for (Stage& stage : here.stages) {
    if (needs_gpu(*stage.model)) return;
    stage.devices = {first_core({})};
  }
  try {
    const std::vector<NamedTensor> request = find_sample(here, hints, *launch(here)).inputs;
    if (!hints.empty()) pipeline.sample = storable(request);
    const std::map<Port, Tensor> crossings = capture_crossings(here, arrange_inputs(here.signature, request));
    for (Stage& stage : pipeline.stages) {
      if (hints.empty() && !is_hard_to_make_up(stage)) continue;
      std::vector<NamedTensor> inputs;
      for (const auto& [input, source] : stage.bindings)
        inputs.push_back({stage.model->signature().inputs[input].name, crossings.at(source)});
      stage.sample = storable(std::move(inputs));
    }
  } catch (const NoSample& error) {
    pipeline.sample.reset();
    log::write(hints.empty() ? log::Level::kDebug : log::Level::kWarning,
               fmt::format("the bundle gets no sample: {}", error.what()));
  }
}

}  // namespace sluice
