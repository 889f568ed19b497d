#include "partitioner/onnx/node_times.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/machine.h"
#include "core/text.h"
#include "engines/onnx/executor.h"
#include "engines/onnx/session.h"
#include "engines/onnx/types.h"

namespace sluice {
namespace {

constexpr std::string_view kNodePrefix = "sluice_node_";      // names in the portable graph
constexpr std::string_view kKernelPrefix = "sluice_kernel_";  // names in the optimised graph

constexpr int kLeastRuns = 3;
constexpr int kMostRuns = 200;
constexpr int kEventBudget = 50'000;
constexpr std::chrono::milliseconds kTimeBudget{1000};

// So that an optimised node can be told by its name, whatever the exporter called it.
void number_nodes(onnx::GraphProto& graph, std::string_view prefix) {
  for (int node = 0; node < graph.node_size(); ++node) {
    graph.mutable_node(node)->set_name(fmt::format("{}{}", prefix, node));
  }
}

std::optional<int> number_in(std::string_view name, std::string_view prefix, int limit) {
  const std::size_t start = name.find(prefix);
  if (start == std::string_view::npos) return std::nullopt;
  name.remove_prefix(start + prefix.size());
  const auto number = parse_number<int>(name.substr(0, name.find_first_not_of("0123456789")));
  return number && *number < limit ? number : std::nullopt;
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

std::filesystem::path record_profile(const OnnxModel& optimized, const std::vector<NamedTensor>& sample,
                                     const ScratchDir& folder) {
  Ort::SessionOptions options = session_options(ORT_DISABLE_ALL);
  options.EnableProfiling((folder.path() / "profile").c_str());
  const auto session = std::make_shared<OnnxSession>(open_session(optimized.proto, options));
  const Signature signature = signature_of(optimized.proto);
  OnnxExecutor executor(session, names_of(signature.inputs), names_of(signature.outputs));
  const std::vector<Tensor> inputs = arrange_inputs(signature, sample);
  std::vector<Tensor> outputs(signature.outputs.size());

  const int most_runs = std::min(kMostRuns, kEventBudget / (optimized.proto.graph().node_size() + 1));
  const auto deadline = std::chrono::steady_clock::now() + kTimeBudget;
  for (int run = 0; run < kLeastRuns || (run < most_runs && std::chrono::steady_clock::now() < deadline);
       ++run) {
    executor.run(inputs, outputs);
  }
  return session->session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get();
}

struct KernelRecord {
  std::vector<double> microseconds;
  std::uint64_t output_bytes = 0;

  // Near the fastest run: whatever else the machine does only ever adds time.
  double typical_seconds() {
    if (microseconds.empty()) return 0;
    std::ranges::sort(microseconds);
    return (microseconds[microseconds.size() / 8] + 0.5) * 1e-6;  // the profiler rounds down
  }
};

// Nodes inside bodies have other names and are skipped: their parent's time includes them.
std::vector<KernelRecord> read_profile(const std::filesystem::path& file, int kernel_count) {
  std::vector<KernelRecord> records(kernel_count);
  const auto take_event = [&](int depth, nlohmann::json::parse_event_t kind, const nlohmann::json& event) {
    if (depth != 1 || kind != nlohmann::json::parse_event_t::object_end) return true;
    if (const auto kernel = number_in(event.value("name", ""), kKernelPrefix, kernel_count)) {
      records[*kernel].microseconds.push_back(event.value("dur", 0.0));
      records[*kernel].output_bytes =
          parse_number<std::uint64_t>(event.at("args").value("output_size", "")).value_or(0);
    }
    return false;  // a Loop can record a million events, so keep none
  };
  // The engine does not escape names, so one with a quote, in a body, spoils the file from there on.
  const nlohmann::json emptied = nlohmann::json::parse(std::ifstream(file), take_event, false);
  return records;
}

}  // namespace

NodeTimes time_nodes(const OnnxModel& model, const std::vector<NamedTensor>& sample, bool optimize) {
  OnnxModel numbered = model;
  number_nodes(*numbered.proto.mutable_graph(), kNodePrefix);
  OnnxModel optimized = optimize ? optimize_for_this_cpu(numbered) : numbered;
  onnx::GraphProto& kernels = *optimized.proto.mutable_graph();
  const GraphIndex portable(model.proto.graph());
  std::vector<int> origins;
  for (const onnx::NodeProto& kernel : kernels.node()) origins.push_back(origin_of(kernel, portable));

  number_nodes(kernels, kKernelPrefix);
  const ScratchDir folder;
  std::vector<KernelRecord> records =
      read_profile(record_profile(optimized, sample, folder), kernels.node_size());
  release_free_memory();

  const int node_count = portable.graph().node_size();
  NodeTimes times{.seconds = std::vector<double>(node_count),
                  .output_bytes = std::vector<std::uint64_t>(node_count)};
  if (node_count == 0) return times;
  std::vector<bool> runs_last(node_count);
  int charged = 0;  // a kernel that the engine added, such as a reorder, goes with the one before it
  for (std::size_t kernel = 0; kernel < origins.size(); ++kernel) {
    if (origins[kernel] != GraphIndex::kNoNode) {
      charged = origins[kernel];
      runs_last[charged] = true;
      times.output_bytes[charged] = records[kernel].output_bytes;
    }
    times.seconds[charged] += records[kernel].typical_seconds();
  }
  for (int node = 0; node < node_count; ++node) {
    const auto& outputs = portable.graph().node(node).output();
    if (!runs_last[node]) times.fused_tensors.insert(outputs.begin(), outputs.end());
  }
  return times;
}

}  // namespace sluice
