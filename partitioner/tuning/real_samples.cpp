#include "partitioner/tuning/real_samples.h"

#include "base/files.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "partitioner/compare.h"
#include "partitioner/engines.h"
#include "sites/local/launch.h"
#include "tensor/npz.h"

namespace sluice {
namespace {

// The search runs each of its samples some twenty times, and all are in memory at once.
constexpr std::size_t kMostSearched = 8;
constexpr std::size_t kMostSamples = 128;

}  // namespace

std::vector<std::filesystem::path> list_samples(const std::filesystem::path& folder) {
  if (!std::filesystem::is_directory(folder))
    fail("{} is not a folder; name one with a .npz file for each real request", folder.string());
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    if (extension_of(entry.path()) == ".npz" && !is_hidden) files.push_back(entry.path());
  }
  if (files.empty()) fail("{} has no samples; save each real request there as a .npz file", folder.string());
  std::ranges::sort(files);
  files.resize(std::min(files.size(), kMostSamples));
  return files;
}

void measure_with_first_sample(PartitionOptions& options) {
  if (!options.samples.empty() && options.sample.empty())
    options.sample.tensors = read_npz(list_samples(options.samples).front());
}

RealSamples::RealSamples(const std::filesystem::path& folder, const Source& source) {
  const std::vector<std::filesystem::path> files = list_samples(folder);
  if (files.size() < 2)
    fail("{} has one sample, and a tolerance needs another to hold out; four are enough", folder.string());
  Pipeline plain = source.pipeline;
  for (Stage& stage : plain.stages) {
    if (!needs_gpu(*stage.model)) stage.devices = {Device()};
  }
  assign_gpus_to_unplaced(plain);
  const auto reference = launch(as_written(plain));
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::vector<NamedTensor> tensors = read_npz(files[i]);
    Case& added = (i % 2 == 0 && searched_.size() < kMostSearched ? searched_ : held_out_).emplace_back();
    with_context(files[i].string(), [&] {
      added.inputs = arrange_inputs(plain.signature, tensors);
      added.outputs = reference->run(added.inputs);
    });
  }
}

double RealSamples::error_on(const std::vector<Case>& cases, const Run& run) {
  double largest = 0;
  for (const Case& each : cases) largest = std::max(largest, largest_error(each.outputs, run(each.inputs)));
  return largest;
}

}  // namespace sluice
