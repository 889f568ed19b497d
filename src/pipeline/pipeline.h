#pragma once

#include <algorithm>
#include <compare>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/location.h"
#include "pipeline/compute.h"
#include "pipeline/language.h"
#include "pipeline/model.h"
#include "pipeline/remote_options.h"
#include "platform/device.h"

namespace sluice {

// Where a tensor comes from: one of a stage's outputs, or one of the request's inputs.
struct Port {
  static constexpr std::size_t kRequest = std::numeric_limits<std::size_t>::max();

  std::size_t stage = kRequest;
  std::size_t index = 0;

  bool from_request() const { return stage == kRequest; }
  auto operator<=>(const Port&) const = default;
};

struct Binding {
  std::size_t input = 0;  // in the stage's signature
  Port source;
};

// A typical request that a bundle keeps, to measure and warm up with. Null if there is none.
using StoredSample = std::shared_ptr<const std::vector<NamedTensor>>;

struct Stage {
  std::string name;
  std::shared_ptr<const Model> model;
  std::vector<Device> devices;    // a replica on each; empty until it is placed
  std::vector<Binding> bindings;  // every required input, and any optional ones
  Location where;
  std::vector<std::string> param_groups;    // other names for it when its params are replaced, as in TVM
  std::map<std::string, LinkChoice> links;  // by the stage that it reads, in place of the pipeline's choice
  std::string checksum;                     // of its files together, if it is from a bundle
  Compute compute;
  bool rows_independent = false;  // the user's word that it may be batched
  StoredSample sample;
  std::optional<std::uint64_t> memory;  // the room that it was cut for

  bool has_remote_replica() const { return std::ranges::any_of(devices, &Device::is_remote); }
  bool is_remote() const { return !devices.empty() && std::ranges::all_of(devices, &Device::is_remote); }
};

inline constexpr std::size_t kLargestPlannedBatch = 4096;

// A valid pipeline: see `resolve`.
struct Pipeline {
  // An input and an output of the signature: see pipeline/state.h.
  struct State {
    std::size_t input = 0;
    std::size_t output = 0;
  };

  Signature signature;
  std::vector<Stage> stages;      // each after the stages that it reads
  std::vector<Port> outputs;      // one for each of the signature's
  std::size_t batch = 1;          // the rows that it was planned to run at once
  bool rows_independent = false;  // the same word for all stages together
  StoredSample sample;
  LinkChoice link = LinkChoice::kAuto;
  RemoteOptions remote;
  std::vector<Device> next_hosts;  // of a stage that is served alone: those that read it
  bool is_inline = false;  // each request runs on the thread that submits it; never written to a bundle
  std::uint64_t piece_bytes =
      0;  // if not 0, it is a trial that loads about so many bytes of weights at a time
  std::vector<State> states;
  std::optional<std::uint64_t> max_state_bytes;  // if it is to run sequences; never written to a bundle
  Clock::duration state_timeout{};               // after which a stage drops an idle cache; likewise
  std::optional<Language> language;

  // Whether it takes steps, and not its signature's tensors: see generation/step.h.
  bool runs_steps() const { return language && max_state_bytes; }

  bool has_remote_replica() const { return std::ranges::any_of(stages, &Stage::has_remote_replica); }

  std::uint64_t weight_bytes() const {
    std::uint64_t bytes = 0;
    for (const Stage& stage : stages) bytes += stage.model->weight_bytes();
    return bytes;
  }

  const TensorSpec& spec_of(Port port) const {
    return port.from_request() ? signature.inputs[port.index]
                               : stages[port.stage].model->signature().outputs[port.index];
  }

  // Where a daemon runs the stage.
  std::string_view site_of(const Stage& stage) const {
    if (stage.is_remote()) return "remote";
    return is_inline ? "inline" : "worker";
  }

  // As a pipeline file writes it: "input.x" or "stage.output".
  std::string name_of(Port port) const {
    return (port.from_request() ? "input" : stages[port.stage].name) + "." + spec_of(port).name;
  }
};

inline const Language& language_of(const Pipeline& pipeline) {
  if (!pipeline.language) fail(ErrorCode::kInternal, "the pipeline is no language model");
  return *pipeline.language;
}

// What one token takes in a language model's caches, or in those of one stage. One that is copied is there
// twice.
inline std::uint64_t token_bytes_of(const Pipeline& pipeline,
                                    std::optional<std::size_t> stage = std::nullopt) {
  std::uint64_t bytes = 0;
  for (const auto& [input, output] : pipeline.states) {
    if (!stage || pipeline.outputs[output].stage == *stage)
      bytes += token_bytes_of(pipeline.signature.inputs[input]);
  }
  return language_of(pipeline).attention == Language::Attention::kConcatenated ? 2 * bytes : bytes;
}

}  // namespace sluice
