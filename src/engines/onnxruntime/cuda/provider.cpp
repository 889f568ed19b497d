#include "engines/onnxruntime/cuda/provider.h"

#include <fmt/ranges.h>
#include <onnxruntime_session_options_config_keys.h>

#include <algorithm>

#include "base/files.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "engines/onnxruntime/cuda/libraries.h"
#include "engines/onnxruntime/session.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/half.h"

namespace sluice {
namespace {

// The engine copies a weight that is also an output on stream 0, into memory that work on the compute stream
// may still be using. An Identity node makes that copy on the compute stream.
void copy_weights_to_outputs_by_nodes(onnx::GraphProto& main) {
  int copies = 0;
  for_each_graph(main, [&](onnx::GraphProto& graph) {
    const NameSet weights = initializer_names(graph);
    for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
      if (!weights.contains(output.name())) continue;
      onnx::NodeProto& copy = *graph.add_node();
      copy.set_op_type("Identity");
      copy.add_input(output.name());
      output.set_name(fmt::format("sluice_copy_{}_of_{}", copies++, output.name()));
      copy.add_output(output.name());
    }
  });
}

// The engine tells where it put a node by the node's name.
void name_unnamed_nodes(onnx::GraphProto& main) {
  int named = 0;
  for_each_graph(main, [&](onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      if (node.name().empty()) node.set_name(fmt::format("{}#{}", node.op_type(), named++));
    }
  });
}

// The names of the nodes whose results follow from shapes and weights alone. They belong on the CPU.
NameSet find_shape_nodes(onnx::GraphProto main) {
  NameSet known{""};
  for_each_graph(main, [&](const onnx::GraphProto& graph) { known.merge(initializer_names(graph)); });
  NameSet nodes;
  const auto note_if_known = [&](const onnx::NodeProto& node) {
    const auto is_known = [&](const std::string& name) { return known.contains(name); };
    if (node.op_type() != "Shape" && node.op_type() != "Size" &&
        !std::ranges::all_of(reads_of(node), is_known))
      return;
    nodes.insert(node.name());
    known.insert(node.output().begin(), node.output().end());
  };
  for (const onnx::NodeProto& node : main.node()) for_each_nested_node(node, note_if_known);
  return nodes;
}

}  // namespace

Ort::MemoryInfo cuda_memory_of(const gpu::Gpu& gpu) {
  return {"Cuda", OrtArenaAllocator, gpu.index(), OrtMemTypeDefault};
}

CudaModel::CudaModel(const OnnxModel& written, Precision precision, std::shared_ptr<gpu::StreamSet> streams)
    : streams_(std::move(streams)), tensor_cores_(may_use_tensor_cores(written, precision)), model_(written) {
  if (const std::vector<std::string> missing = load_cuda_libraries(); !missing.empty()) {
    fail(
        "ONNX Runtime's CUDA provider cannot load {}; install what is missing, as the manual's page on GPUs "
        "shows, or add its folder to $LD_LIBRARY_PATH",
        fmt::join(missing, ", "));
  }
  if (precision == Precision::kFp16) convert_to_fp16(model_);
  Ort::SessionOptions optimizing = options(ORT_ENABLE_ALL);
  optimizing.AddConfigEntry(kOrtSessionOptionsConfigDisablePrepacking, "1");
  try {
    call_alone([&] { model_ = optimize(model_, std::move(optimizing)); });
    optimized_ = true;
  } catch (const Error& error) {
    log::debug("running a stage as it is written: {}", error.what());
  }
  onnx::GraphProto& graph = *model_.proto.mutable_graph();
  const auto outputs = graph.output();
  if (optimized_) copy_weights_to_outputs_by_nodes(graph);
  for (int i = 0; i < outputs.size(); ++i) output_names_[outputs[i].name()] = graph.output(i).name();
  name_unnamed_nodes(graph);
}

Ort::SessionOptions CudaModel::options(GraphOptimizationLevel level, Launches launches) const {
  Ort::SessionOptions options = session_options(level);
  options.AddConfigEntry(kOrtSessionOptionsRecordEpGraphAssignmentInfo, "1");
  options.AddConfigEntry(kOrtSessionOptionsUseDeviceAllocatorForInitializers, "1");  // the arena rounds up
  // NchwcTransformer would give its CPU layout to any Conv that the provider leaves behind.
  options.AddConfigEntry(kOrtSessionOptionsDisableSpecifiedOptimizers, "NchwcTransformer");
  try {
    Ort::CUDAProviderOptions cuda;
    cuda.Update({{"device_id", std::to_string(streams_->gpu->index())},
                 {"cudnn_conv_algo_search", "HEURISTIC"},  // or each new shape would start a search
                 {"enable_cuda_graph", launches == Launches::kCaptured ? "1" : "0"},
                 {"use_tf32", tensor_cores_ ? "1" : "0"}});
    cuda.UpdateWithValue("user_compute_stream", streams_->compute->native());
    options.AppendExecutionProvider_CUDA_V2(*cuda);
  } catch (const Ort::Exception& exception) {
    fail("ONNX Runtime's CUDA provider does not load: {}", translate(exception).what());
  }
  return options;
}

// A session that wants a weight on the host, such as a shape, makes its own copy.
void CudaModel::share_weights() {
  const Ort::MemoryInfo place = cuda_memory_of(*streams_->gpu);
  for (const onnx::TensorProto& tensor : model_.proto.graph().initializer()) {
    const auto range = external_range(tensor);
    std::optional<MappedFile> file;
    std::string_view bytes = tensor.raw_data();
    if (range) bytes = file.emplace(range->file).text().substr(range->offset, range->length);
    if (tensor.float_data_size() > 0)
      bytes = as_text(std::as_bytes(std::span(tensor.float_data().data(), tensor.float_data_size())));
    if (bytes.empty()) continue;
    std::shared_ptr<void> memory = streams_->gpu->allocate(bytes.size());
    streams_->in->upload(memory.get(), bytes.data(), bytes.size());
    streams_->in->record()->wait();
    weights_.push_back(
        {tensor.name(), memory,
         Ort::Value::CreateTensor(place, memory.get(), bytes.size(), tensor.dims().data(), tensor.dims_size(),
                                  static_cast<ONNXTensorElementDataType>(tensor.data_type()))});
  }
}

void CudaModel::call_alone(const std::function<void()>& work) const {
  streams_->gpu->context().call_engine([&] {
    static auto* const mutex = new Mutex;  // tensors, and so sessions, may outlive main
    const Lock lock(*mutex);
    work();
  });
}

Ort::Session CudaModel::open(Launches launches) const {
  Ort::SessionOptions opening = options(optimized_ ? ORT_DISABLE_ALL : ORT_ENABLE_ALL, launches);
  for (const SharedWeight& weight : weights_) opening.AddInitializer(weight.name.c_str(), weight.value);
  Ort::Session session(nullptr);
  call_alone([&] { session = open_session(model_, opening); });
  return session;
}

// The engine moves what the provider lacks to the CPU without a word.
void CudaModel::report_cpu_nodes(const Ort::Session& session) const {
  const NameSet shape_nodes = find_shape_nodes(model_.proto.graph());
  std::map<std::string, std::size_t> counts;
  std::size_t on_cpu = 0;
  std::size_t all = 0;
  for (const Ort::ConstEpAssignedSubgraph& part : session.GetEpGraphAssignmentInfo()) {
    for (const Ort::ConstEpAssignedNode& node : part.GetNodes()) {
      if (node.GetOperatorType().starts_with("Memcpy")) continue;  // the engine added this node
      ++all;
      if (part.GetEpName() == "CUDAExecutionProvider" || shape_nodes.contains(node.GetName())) continue;
      ++on_cpu;
      ++counts[node.GetOperatorType()];
    }
  }
  std::vector<std::string> listed;
  for (const auto& [op, count] : counts) listed.push_back(fmt::format("{} {}", count, printable(op)));
  if (on_cpu > 0)
    log::warning("on {}, ONNX Runtime leaves {} of a stage's {} on the CPU: {}", streams_->gpu->name(),
                 on_cpu, count_of(all, "node"), fmt::join(listed, ", "));
}

}  // namespace sluice
