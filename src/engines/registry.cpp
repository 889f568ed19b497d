#include "engines/registry.h"

#include "base/files.h"
#include "pipeline/bundle.h"

namespace sluice {
namespace {

std::vector<const Engine*>& listed_engines() {
  // ONNX takes any file that the others leave.
  static std::vector<const Engine*> list{&python_engine(), &tvm_engine(), &onnxruntime_engine()};
  return list;
}

ModelPtr read_and_complete(const StageFiles& files, Snapshot& snapshot) {
  if (!std::filesystem::is_directory(files.lib)) require_file(files.lib);
  for (const Engine* engine : engines()) {
    if (!engine->format().recognizes(files.lib)) continue;
    if (!files.companions.empty() && !engine->format().takes_companions())
      fail("{} is not an ONNX model, so it can have no `operators`", files.lib.string());
    ModelPtr model = engine->read_own_file(files, snapshot);
    if (!model) model = engine->format().read(files, snapshot);
    return with_context(files.lib.string(), [&] { return engine->complete(std::move(model)); });
  }
  fail("the folder {} has no {} and no TVM library; name a bundle, a pipeline file or a model",
       files.lib.string(), kBundleManifest);
}

}  // namespace

const std::vector<const Engine*>& engines() {
  return listed_engines();
}

void register_engine(const Engine& engine) {
  listed_engines().insert(listed_engines().begin(), &engine);
}

const Engine& engine_for(const Model& model) {
  for (const Engine* engine : engines()) {
    if (&engine->format() == &model.format()) return *engine;
  }
  fail(ErrorCode::kInternal, "no engine runs a model of this format");
}

ModelPtr load_model(const StageFiles& files, Snapshot& snapshot) {
  ModelPtr model = read_and_complete(files, snapshot);
  with_context(files.lib.string(), [&] { engine_for(*model).verify(*model); });
  return model;
}

ModelPtr load_saved_model(const StageFiles& files) {
  Snapshot in_place;
  return read_and_complete(files, in_place);
}

Signature read_signature(std::string_view json, const std::vector<std::string>& inputs) {
  for (const Engine* engine : engines()) {
    if (auto signature = engine->format().read_signature(json, inputs)) return std::move(*signature);
  }
  fail("it describes no stage");
}

Pipeline compile(Pipeline pipeline) {
  for (const Engine* engine : engines()) pipeline = engine->compile(std::move(pipeline));
  return pipeline;
}

std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind) {
  try {
    model.contents();
  } catch (const Error& error) {
    return error.what();
  }
  return engine_for(model).why_unsupported(model, kind);
}

Tensor example_input(const Model& model, std::size_t input) {
  const TensorSpec& spec = model.signature().inputs.at(input);
  return spec.type == DataType::kOpaque ? engine_for(model).example_input(model, input) : example_of(spec);
}

bool runs_on(const Model& model, const Device& device) {
  return device.is_remote() || !why_unsupported(model, device.kind());
}

void require_runs_on(const Model& model, const Device& device) {
  if (const auto why = device.is_remote() ? std::nullopt : why_unsupported(model, device.kind()))
    fail("it cannot run on {}: {}", device.name(), *why);
}

bool needs_gpu(const Model& model) {
  return !runs_on(model, Device());
}

}  // namespace sluice
