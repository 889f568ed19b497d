#include "engines/registry.h"

#include "base/files.h"
#include "pipeline/bundle.h"

namespace sluice {
namespace {

std::vector<const Engine*>& listed_engines() {
  // ONNX takes any file that the others leave.
  static std::vector<const Engine*> list{&python_engine(), &tvm_engine(), &wasm_engine(),
                                         &onnxruntime_engine(), &openvino_engine()};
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
    const Engine& own = engine_for(*model);
    return with_context(files.lib.string(), [&] { return own.complete(std::move(model)); });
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
    if (engine->takes(model)) return *engine;
  }
  fail(ErrorCode::kInternal, "no engine runs a model of this format");
}

std::vector<const Engine*> engines_for(const Model& model) {
  std::vector<const Engine*> all = engines();
  std::erase_if(all, [&](const Engine* engine) { return !engine->takes(model); });
  return all;
}

const Engine& engine_named(const std::string& name, const Model& model) {
  std::vector<std::string> names;
  for (const Engine* engine : engines_for(model)) {
    if (names.emplace_back(engine->name()) == name) return *engine;
  }
  fail("{} is not an engine for this model; {}", quote(name), suggest(name, names));
}

const Engine& engine_for(const Stage& stage) {
  if (stage.compute.engine.empty()) return engine_for(*stage.model);
  const Engine& chosen = engine_named(stage.compute.engine, *stage.model);
  return chosen.why_absent({}) ? engine_for(*stage.model) : chosen;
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

Speed time_cores(const Device& cpus) {
  for (const Engine* engine : engines()) {
    if (const auto speed = engine->time_cores(cpus)) return *speed;
  }
  fail(ErrorCode::kInternal, "no engine can time a device");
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
  if (kind != Device::Kind::kOpenVino) return engine_for(model).why_unsupported(model, kind);
  if (openvino_engine().takes(model)) return std::nullopt;
  return "OpenVINO runs only ONNX models";
}

Tensor example_input(const Model& model, std::size_t input) {
  const TensorSpec& spec = model.signature().inputs.at(input);
  return spec.type == DataType::kOpaque ? engine_for(model).example_input(model, input) : example_of(spec);
}

bool runs_on(const Model& model, const Device& device) {
  return device.is_remote() || !why_unsupported(model, device.kind());
}

void require_openvino_device(const Device& device) {
  if (const auto why = device.is_openvino() ? openvino_engine().why_absent(device) : std::nullopt)
    fail("device {} is not available: {}", device.name(), *why);
}

void require_runs_on(const Model& model, const Device& device) {
  require_openvino_device(device);
  if (const auto why = device.is_remote() ? std::nullopt : why_unsupported(model, device.kind()))
    fail("it cannot run on {}: {}", device.name(), *why);
}

bool needs_gpu(const Model& model) {
  return !runs_on(model, Device());
}

}  // namespace sluice
