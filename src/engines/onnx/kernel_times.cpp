#include "engines/onnx/kernel_times.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/clock.h"
#include "core/machine.h"
#include "core/text.h"
#include "core/thread.h"
#include "engines/onnx/executor.h"
#include "engines/onnx/session.h"
#include "engines/onnx/types.h"

namespace sluice {
namespace {

constexpr std::string_view kKernelPrefix = "sluice_kernel_";

constexpr int kLeastRuns = 3;
constexpr int kMostRuns = 100;
constexpr int kEventBudget = 25'000;
constexpr std::chrono::milliseconds kTimeBudget{1000};

std::filesystem::path record_profile(const OnnxModel& model, const std::vector<Tensor>& inputs,
                                     const Device& device, const ScratchDir& folder) {
  Ort::SessionOptions options = session_options(ORT_DISABLE_ALL);
  options.EnableProfiling((folder.path() / "profile").c_str());
  const auto session = open_pinned_session(model, std::move(options), device.cpus());
  const Signature signature = signature_of(model.proto);
  OnnxExecutor executor(session, names_of(signature.inputs), names_of(signature.outputs));
  std::vector<Tensor> outputs(signature.outputs.size());

  const int most_runs = std::min(kMostRuns, kEventBudget / (model.proto.graph().node_size() + 1));
  const Clock::time_point deadline = Clock::now() + kTimeBudget;
  call_pinned(device.cpus().front(), [&] {
    for (int run = 0; run < kLeastRuns || (run < most_runs && Clock::now() < deadline); ++run)
      executor.run(inputs, outputs);
  });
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

}  // namespace

std::vector<KernelRecord> profile_kernels(OnnxModel model, const std::vector<Tensor>& inputs,
                                          const Device& device) {
  number_nodes(*model.proto.mutable_graph(), kKernelPrefix);
  const ScratchDir folder;
  auto records = read_profile(record_profile(model, inputs, device, folder), model.proto.graph().node_size());
  release_free_memory();
  return records;
}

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

}  // namespace sluice
