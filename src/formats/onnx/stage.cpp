#include "formats/onnx/stage.h"

#include "base/files.h"
#include "base/json_value.h"
#include "formats/onnx/decoder.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/repairs.h"
#include "formats/onnx/rows/follow.h"
#include "formats/onnx/types.h"
#include "platform/machine.h"
#include "tensor/signature_json.h"

namespace sluice {
namespace {

class OnnxFormat final : public Format {
 public:
  bool recognizes(const std::filesystem::path& lib) const override {
    return !std::filesystem::is_directory(lib);
  }

  bool takes_companions() const override { return true; }

  ModelPtr read(const StageFiles& files, Snapshot& snapshot) const override {
    OnnxModel model = load_onnx_model(files.lib, files.params, snapshot);
    model.operators = take_operators(files, snapshot);
    release_free_memory();
    return with_context(files.lib.string(), [&] { return make_onnx_stage(std::move(model)); });
  }

  std::optional<Signature> read_signature(std::string_view text,
                                          const std::vector<std::string>& /*inputs*/) const override {
    return signature_from(JsonValue::parse(text));
  }
};

}  // namespace

const Format& onnx_format() {
  static const OnnxFormat format;
  return format;
}

OperatorLibraries take_operators(const StageFiles& files, Snapshot& snapshot) {
  OperatorLibraries libraries;
  for (const std::filesystem::path& file : files.companions) {
    if (std::ranges::count(files.companions.data(), &file, file) > 0) continue;  // listed twice
    Snapshot::File& library = libraries.emplace_back(snapshot.take(file));
    library.path = std::filesystem::absolute(library.path);  // the loader would search for a bare name
  }
  return libraries;
}

ModelPtr make_onnx_stage(OnnxModel model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  if (graph.output().empty()) fail("the model has no outputs");
  NameSet seen;
  erase_from(*graph.mutable_output(), [&](const auto& output) { return !seen.insert(output.name()).second; });
  remove_dead_nodes(graph);
  use_builtin_locale(graph);
  fix_head_sizes(graph);
  return std::make_shared<OnnxStage>(std::move(model));
}

OnnxStage::OnnxStage(OnnxModel model) : model_(std::move(model)), signature_(signature_of(model_.proto)) {}

std::vector<TensorSpec> OnnxStage::weight_specs() const {
  std::vector<TensorSpec> specs;
  for (const onnx::TensorProto& weight : model_.proto.graph().initializer()) {
    if (const DataType type = data_type_of(weight.data_type()); is_numeric(type)) {
      specs.push_back(fixed_spec(weight.name(), type, {weight.dims().begin(), weight.dims().end()}));
    }
  }
  return specs;
}

std::shared_ptr<const Model> OnnxStage::with_weights(const std::vector<NamedTensor>& weights) const {
  OnnxModel model = model_;
  replace_weights(model, weights);
  return std::make_shared<OnnxStage>(std::move(model));
}

std::optional<std::vector<SymbolicTensor>> OnnxStage::follow_rows(
    const std::vector<std::optional<SymbolicTensor>>& inputs, Symbols& symbols) const {
  SymbolicTensors known;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const auto& input = inputs[i]) known[signature_.inputs.at(i).name] = *input;
  }
  known = sluice::follow_rows(model_.proto, std::move(known), symbols);
  std::vector<SymbolicTensor> outputs;
  for (const TensorSpec& output : signature_.outputs) outputs.push_back(known[output.name]);
  return outputs;
}

ModelPtr OnnxStage::with_plain_outputs() const {
  if (std::ranges::count(signature_.outputs, DataType::kOpaque, &TensorSpec::type) == 0) return nullptr;
  OnnxModel model = model_;
  if (!bypass_zip_maps(*model.proto.mutable_graph())) return nullptr;
  auto& opsets = *model.proto.mutable_opset_import();
  if (std::ranges::none_of(opsets, [](const auto& opset) { return opset.domain().empty(); }))
    opsets.Add()->set_version(7);  // the oldest that ONNX Runtime supports
  return std::make_shared<OnnxStage>(std::move(model));
}

StageFiles OnnxStage::save(const std::filesystem::path& folder) const {
  if (model_.for_this_cpu)
    fail(ErrorCode::kInternal, "a stage that is optimised for one CPU must not be saved");
  StageFiles files{.lib = "lib.onnx", .json = "graph.json", .params = "params"};
  save_onnx_model(model_, folder / files.lib, folder / files.params);
  write_file(folder / files.json, dump(to_json(signature_), 2) + "\n");
  for (const Snapshot::File& library : model_.operators) {
    const std::filesystem::path own = fmt::format("operators-{}", files.companions.size());
    std::filesystem::create_directory(folder / own);
    std::filesystem::copy_file(library.path,
                               folder / files.companions.emplace_back(own / library.path.filename()));
  }
  return files;
}

}  // namespace sluice
