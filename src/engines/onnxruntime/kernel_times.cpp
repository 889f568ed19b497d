#include "engines/onnxruntime/kernel_times.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/text.h"
#include "engines/onnxruntime/executor.h"
#include "engines/onnxruntime/pieces.h"
#include "engines/onnxruntime/session.h"
#include "formats/onnx/stage.h"
#include "formats/onnx/types.h"
#include "platform/affinity.h"
#include "platform/machine.h"

namespace sluice {
namespace {

constexpr std::string_view kKernelPrefix = "sluice_kernel_";
constexpr std::string_view kNodePrefix = "sluice_node_";

constexpr int kLeastRuns = 3;
constexpr int kMostRuns = 100;
constexpr int kEventBudget = 25'000;

// Names the nodes PREFIX0, PREFIX1 and so on, so that they can be told whatever the exporter called them.
void number_nodes(onnx::GraphProto& graph, std::string_view prefix) {
  for (int node = 0; node < graph.node_size(); ++node) {
    graph.mutable_node(node)->set_name(fmt::format("{}{}", prefix, node));
  }
}

// The number that follows `prefix` anywhere in `name`, if it is below `limit`.
std::optional<int> number_in(std::string_view name, std::string_view prefix, int limit) {
  const std::size_t start = name.find(prefix);
  if (start == std::string_view::npos) return std::nullopt;
  name.remove_prefix(start + prefix.size());
  const auto number = parse_number<int>(name.substr(0, name.find_first_not_of("0123456789")));
  return number && *number < limit ? number : std::nullopt;
}

std::filesystem::path record_profile(const OnnxModel& model, const std::vector<Tensor>& inputs,
                                     const Device& device, const ScratchDir& folder,
                                     const ProfileOptions& wanted) {
  Ort::SessionOptions options = session_options(ORT_DISABLE_ALL);
  options.EnableProfiling((folder.path() / "profile").c_str());
  const auto session = open_pinned_session(model, std::move(options), device.cpus());
  const Signature signature = signature_of(model.proto);
  OnnxExecutor executor(session, names_of(signature.inputs), names_of(signature.outputs));
  std::vector<Tensor> outputs(signature.outputs.size());

  const int most_runs = std::min(kMostRuns, kEventBudget / (model.proto.graph().node_size() + 1));
  const Clock::time_point deadline = Clock::now() + wanted.budget;
  call_pinned(device.cpus().front(), [&] {
    for (int run = 0; run < kLeastRuns || (run < most_runs && Clock::now() < deadline); ++run)
      executor.run(inputs, outputs, {});
  });
  if (wanted.outputs != nullptr) *wanted.outputs = std::move(outputs);
  return session->session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get();
}

// Nodes inside bodies have other names and are skipped: their parent's time includes them.
std::vector<KernelRecord> read_profile(const std::filesystem::path& file, int kernel_count) {
  std::vector<KernelRecord> records(kernel_count);
  std::vector<std::vector<double>> microseconds(kernel_count);
  const auto take_event = [&](int depth, nlohmann::json::parse_event_t kind, const nlohmann::json& event) {
    if (depth != 1 || kind != nlohmann::json::parse_event_t::object_end) return true;
    if (const auto kernel = number_in(event.value("name", ""), kKernelPrefix, kernel_count)) {
      microseconds[*kernel].push_back(event.value("dur", 0.0));
      records[*kernel].output_bytes =
          parse_number<std::uint64_t>(event.at("args").value("output_size", "")).value_or(0);
    }
    return false;  // a Loop can record a million events, so keep none
  };
  // The engine does not escape names, so one with a quote, in a body, spoils the file from there on.
  const nlohmann::json emptied = nlohmann::json::parse(std::ifstream(file), take_event, false);
  for (int kernel = 0; kernel < kernel_count; ++kernel) {
    std::vector<double>& own = microseconds[kernel];
    std::ranges::sort(own);
    if (!own.empty())
      records[kernel].seconds = (own[own.size() / 8] + 0.5) * 1e-6;  // the profiler rounds down
  }
  return records;
}

// A blocked kernel is named after its first node's output, and may hold a residual Add and an activation too.
int origin_of_blocked(const onnx::NodeProto& kernel, const GraphIndex& portable) {
  const std::string tensor = kernel.name().substr(0, kernel.name().rfind("_nchwc"));
  int node = portable.producer(tensor);
  if (node == GraphIndex::kNoNode) {
    node = portable.producer(tensor.substr(0, tensor.rfind('_')));  // "x_bn_nchwc"
  }
  if (node == GraphIndex::kNoNode) return node;
  const auto absorb = [&](std::string_view op) {
    const std::vector<int>& readers = portable.consumers(portable.graph().node(node).output(0));
    if (readers.size() == 1 && portable.graph().node(readers.front()).op_type() == op) node = readers.front();
  };
  if (kernel.op_type() == "Conv" && kernel.input_size() == 4) absorb("Add");
  if (const onnx::AttributeProto* activation = find_attribute(kernel, "activation")) absorb(activation->s());
  return node;
}

// The last of the portable nodes that a kernel stands for, if that can be told.
int origin_of(const onnx::NodeProto& kernel, const GraphIndex& portable) {
  for (const std::string& output : kernel.output()) {
    if (const int node = portable.producer(output); node != GraphIndex::kNoNode) return node;
  }
  if (const auto node = number_in(kernel.name(), kNodePrefix, portable.graph().node_size())) return *node;
  return kernel.name().find("_nchwc") != std::string::npos ? origin_of_blocked(kernel, portable)
                                                           : GraphIndex::kNoNode;
}

}  // namespace

std::vector<KernelRecord> profile_kernels(OnnxModel model, const std::vector<Tensor>& inputs,
                                          const Device& device, const ProfileOptions& options) {
  number_nodes(*model.proto.mutable_graph(), kKernelPrefix);
  const ScratchDir folder;
  auto records =
      read_profile(record_profile(model, inputs, device, folder, options), model.proto.graph().node_size());
  release_free_memory();
  return records;
}

NodeTimer::NodeTimer(const OnnxModel& model, bool optimize)
    : kernels_(model), node_count_(model.proto.graph().node_size()) {
  number_nodes(*kernels_.proto.mutable_graph(), kNodePrefix);
  if (optimize) kernels_ = optimize_for_this_cpu(kernels_);
  const GraphIndex portable(model.proto.graph());
  std::vector<bool> runs_last(node_count_);
  for (const onnx::NodeProto& kernel : kernels_.proto.graph().node()) {
    if (origins_.emplace_back(origin_of(kernel, portable)) != GraphIndex::kNoNode)
      runs_last[origins_.back()] = true;
  }
  for (int node = 0; node < portable.graph().node_size(); ++node) {
    const auto& outputs = portable.graph().node(node).output();
    if (!runs_last[node]) fused_tensors_.insert(outputs.begin(), outputs.end());
  }
}

NodeTimer::NodeTimer(const GraphIndex& model, Pipeline pieces)
    : node_count_(model.graph().node_size()), whole_(&model), pieces_(std::move(pieces)) {
  for (const Stage& piece : pieces_.stages) {
    const OnnxModel& own = piece.model->as<OnnxStage>().model();
    try {
      timers_.emplace_back(own, true);
    } catch (const Error&) {  // the engine cannot save every model
      timers_.emplace_back(own, false);
    }
    fused_tensors_.insert(timers_.back().fused_tensors().begin(), timers_.back().fused_tensors().end());
  }
}

NodeTimes NodeTimer::run_pieces(const std::vector<NamedTensor>& sample, const Device& device) const {
  NodeTimes times{std::vector<double>(node_count_), std::vector<std::uint64_t>(node_count_)};
  const auto time_piece = [&](std::size_t index, const std::vector<Tensor>& inputs) {
    const Model& piece = *pieces_.stages[index].model;
    std::vector<NamedTensor> named;
    for (const TensorSpec& input : signature_of(timers_[index].kernels_.proto).inputs) {
      if (const Tensor& tensor = inputs[find_input(piece.signature(), input.name)]; tensor.present())
        named.push_back({input.name, tensor});
    }
    std::vector<Tensor> outputs;
    const NodeTimes own =
        timers_[index].run(named, device, {2 * ProfileOptions().budget / timers_.size(), &outputs});
    for (std::size_t i = 0;
         const onnx::NodeProto& node : piece.as<OnnxStage>().model().proto.graph().node()) {
      const int original = whole_->producer(*std::ranges::max_element(node.output()));  // some may be unnamed
      times.seconds[original] = own.seconds[i];
      times.output_bytes[original] = own.output_bytes[i++];
    }
    return outputs;
  };
  pass_through(pieces_, arrange_inputs(pieces_.signature, sample), time_piece);
  return times;
}

NodeTimes NodeTimer::run(const std::vector<NamedTensor>& sample, const Device& device,
                         const ProfileOptions& options) const {
  if (whole_ != nullptr) return run_pieces(sample, device);
  NodeTimes times{.seconds = std::vector<double>(node_count_),
                  .output_bytes = std::vector<std::uint64_t>(node_count_)};
  if (node_count_ == 0) return times;
  const auto records =
      profile_kernels(kernels_, arrange_inputs(signature_of(kernels_.proto), sample), device, options);
  int charged = 0;  // a kernel that the engine added, such as a reorder, goes with the one before it
  for (std::size_t kernel = 0; kernel < origins_.size(); ++kernel) {
    if (origins_[kernel] != GraphIndex::kNoNode) {
      charged = origins_[kernel];
      times.output_bytes[charged] = records[kernel].output_bytes;
    }
    times.seconds[charged] += records[kernel].seconds;
  }
  return times;
}

}  // namespace sluice
