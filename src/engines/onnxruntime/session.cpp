#include "engines/onnxruntime/session.h"

#include <dlfcn.h>
#include <onnxruntime_session_options_config_keys.h>

#include "base/log.h"
#include "base/text.h"
#include "engines/onnxruntime/allocator.h"
#include "engines/onnxruntime/runtime.h"
#include "formats/onnx/graph.h"
#include "platform/machine.h"

namespace sluice {
namespace {

// Errors reach us as exceptions too, so the engine's own log is detail.
void forward_log(void* /*context*/, OrtLoggingLevel /*level*/, const char* /*category*/, const char* /*id*/,
                 const char* /*location*/, const char* message) {
  log::debug("ONNX Runtime: {}", message);
}

Ort::Env& environment() {
  onnx_runtime();
  static auto* const env = [] {  // outlives all sessions
    auto* const made = new Ort::Env(ORT_LOGGING_LEVEL_WARNING, "sluice", forward_log, nullptr);
    made->RegisterAllocator(&pooled_allocator());
    return made;
  }();
  return *env;
}

// The saved file imports every domain that the engine knows, and may list inputs whose weights were folded.
void remove_leftovers(onnx::ModelProto& saved, const onnx::ModelProto& original) {
  NameSet domains{""};
  const auto use = [&](const onnx::NodeProto& node) { domains.insert(node.domain()); };
  for (const auto& opset : original.opset_import()) domains.insert(opset.domain());
  for (const onnx::NodeProto& node : saved.graph().node()) for_each_nested_node(node, use);
  erase_from(*saved.mutable_opset_import(),
             [&](const auto& opset) { return !domains.contains(opset.domain()); });

  const NameSet were_weights = initializer_names(original.graph());
  NameSet inputs = initializer_names(saved.graph());
  for (const onnx::ValueInfoProto& input : original.graph().input()) {
    if (!were_weights.contains(input.name())) inputs.insert(input.name());
  }
  erase_from(*saved.mutable_graph()->mutable_input(),
             [&](const auto& input) { return !inputs.contains(input.name()); });
  list_initializers_if_required(saved);
}

// A library is never unloaded, since its code must outlive the sessions that these options open.
Ort::SessionOptions with_operators(const Ort::SessionOptions& options, const OperatorLibraries& operators) {
  Ort::SessionOptions extended = options.Clone();
  for (const Snapshot::File& library : operators) {
    try {
      extended.RegisterCustomOpsLibrary(library.path.c_str());
    } catch (const Ort::Exception& exception) {
      fail("{} is not a library of ONNX Runtime operators: {}", library.path.filename().string(),
           translate(exception).what());
    }
    dlopen(library.path.c_str(), RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  }
  return extended;
}

Ort::Session open_bytes(std::string_view bytes, const OperatorLibraries& operators,
                        const Ort::SessionOptions& options,
                        OrtPrepackedWeightsContainer* packed_weights = nullptr) {
  if (!operators.empty()) return open_bytes(bytes, {}, with_operators(options, operators), packed_weights);
  try {
    if (packed_weights == nullptr) return {environment(), bytes.data(), bytes.size(), options};
    return {environment(), bytes.data(), bytes.size(), options, packed_weights};
  } catch (const Ort::Exception& exception) {
    fail("ONNX Runtime cannot load the model: {}", translate(exception).what());
  }
}

// Has the engine load a model and save it again.
OnnxModel resave(std::string_view bytes, const OperatorLibraries& operators, Ort::SessionOptions options) {
  const auto folder = std::make_shared<ScratchDir>();
  const std::filesystem::path file = folder->path() / "optimized.onnx";
  options.SetOptimizedModelFilePath(file.c_str());
  options.AddConfigEntry(kOrtSessionOptionsOptimizedModelExternalInitializersFileName, "weights");
  options.AddConfigEntry(kOrtSessionOptionsOptimizedModelExternalInitializersMinSizeInBytes,
                         std::to_string(kSmallestExternalTensor).c_str());
  open_bytes(bytes, operators, options);
  release_free_memory();

  Snapshot in_place;
  OnnxModel saved = load_onnx_model(file, {}, in_place);
  saved.storage.push_back(folder);
  saved.operators = operators;
  return saved;
}

}  // namespace

OnnxModel optimize(const OnnxModel& model, Ort::SessionOptions options) {
  OnnxModel optimized = resave(model.proto.SerializeAsString(), model.operators, std::move(options));
  remove_leftovers(optimized.proto, model.proto);
  return optimized;
}

OnnxModel convert_ort_format(std::string_view bytes, const OperatorLibraries& operators) {
  OnnxModel model = resave(bytes, operators, analysis_options(ORT_DISABLE_ALL));
  onnx::ModelProto inputs;
  *inputs.mutable_graph()->mutable_input() = model.proto.graph().input();
  remove_leftovers(model.proto, inputs);
  return model;
}

Ort::SessionOptions session_options(GraphOptimizationLevel level) {
  environment();  // options log through it
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(level);
  options.SetIntraOpNumThreads(1);  // zero would pin threads to CPUs that are not ours
  options.AddConfigEntry(kOrtSessionOptionsModelExternalInitializersFileFolderPath, "/");
  return options;
}

Ort::SessionOptions analysis_options(GraphOptimizationLevel level) {
  Ort::SessionOptions options = session_options(level);
  options.AddConfigEntry(kOrtSessionOptionsConfigDisablePrepacking, "1");
  options.DisableCpuMemArena();
  return options;
}

Ort::Session open_session(const OnnxModel& model, const Ort::SessionOptions& options,
                          OrtPrepackedWeightsContainer* packed_weights) {
  return open_bytes(model.proto.SerializeAsString(), model.operators, options, packed_weights);
}

std::uint64_t arena_statistic(const Ort::Session& session, const Ort::MemoryInfo& memory, const char* key) {
  const Ort::KeyValuePairs statistics = Ort::Allocator(session, memory).GetStats();
  const char* value = statistics.GetValue(key);
  return value != nullptr ? parse_number<std::uint64_t>(value).value_or(0) : 0;
}

OnnxModel optimize_portably(const OnnxModel& model) {
  Ort::SessionOptions options = analysis_options(ORT_ENABLE_EXTENDED);
  // These two span neighbouring nodes only, so a stage regains them when it loads. Without them, most
  // convolutional networks keep to the standard operators.
  options.AddConfigEntry(kOrtSessionOptionsDisableSpecifiedOptimizers,
                         "ConvActivationFusion;GemmActivationFusion");
  return optimize(model, std::move(options));
}

OnnxModel optimize_for_this_cpu(const OnnxModel& model) {
  if (model.for_this_cpu) return model;
  OnnxModel optimized = optimize(model, analysis_options(ORT_ENABLE_ALL));
  optimized.for_this_cpu = true;
  align_weights(optimized);
  return optimized;
}

}  // namespace sluice
