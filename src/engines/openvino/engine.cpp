#include "engines/engine.h"

#include <dlfcn.h>

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "engines/onnxruntime/model_parts.h"
#include "engines/openvino/executor.h"
#include "engines/openvino/refusals.h"
#include "formats/onnx/stage.h"
#include "platform/installation.h"

namespace sluice {
namespace {

constexpr const char* kOpenVinoModule = "sluice-openvino.so";

const openvino::Runtime& openvino_runtime() {
  static const openvino::Runtime* const runtime = [] {
    const auto file = find_beside_sluice(kOpenVinoModule);
    if (!file) fail("OpenVINO is not installed; it is in the package sluice-openvino");
    void* const module = dlopen(file->c_str(), RTLD_NOW | RTLD_LOCAL);
    void* const entry = module != nullptr ? dlsym(module, "sluice_openvino_runtime_1") : nullptr;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): it is per thread
    if (entry == nullptr) fail("OpenVINO does not load; install sluice-openvino again: {}", dlerror());
    return reinterpret_cast<decltype(&sluice_openvino_runtime_1)>(entry)();
  }();
  return *runtime;
}

// ONNX Runtime reads, measures and cuts the models, and is the measure of what is right.
class OpenVinoEngine final : public Engine {
 public:
  std::string_view name() const override { return "openvino"; }
  const Format& format() const override { return onnx_format(); }

  // Without loading it. The module names the release that it links.
  std::string version() const override {
    const auto file = find_beside_sluice(kOpenVinoModule);
    return file ? checksum_of(*file) : "";
  }

  std::optional<std::string> why_absent(const Device& device) const override {
    try {
      const openvino::Runtime& runtime = openvino_runtime();
      if (!device.is_openvino()) return std::nullopt;
      std::vector<std::string> names = names_of(runtime.devices());
      const auto is_it = [&](const std::string& name) {
        return name == device.openvino_name() || name == device.openvino_name() + ".0";
      };
      if (std::ranges::any_of(names, is_it)) return std::nullopt;
      return fmt::format("OpenVINO has no such device; {}", suggest(device.openvino_name(), names));
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  Json describe_library() const override {
    if (const auto why = why_absent({})) return {{"error", *why}};
    Json devices = Json::array();
    for (const auto& [name, description] : openvino_runtime().devices()) {
      const Device device = Device::parse("openvino:" + name);
      Json precisions{name_of(Precision::kFp32)};
      for (const Precision precision : kLowerPrecisions) {
        if (has_precision(precision, device)) precisions.push_back(name_of(precision));
      }
      devices.push_back({{"device", device.name()}, {"name", trim(description)}, {"precisions", precisions}});
    }
    return {{"version", openvino_runtime().version()}, {"devices", devices}};
  }

  std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind) const override {
    return onnxruntime_engine().why_unsupported(model, kind);
  }

  bool has_precision(Precision precision, const Device& device) const override {
    if (device.is_gpu()) return onnxruntime_engine().has_precision(precision, device);
    return precision == Precision::kFp32 || openvino::has_precision(openvino_runtime(), device, precision);
  }

  std::unique_ptr<ModelParts> divide(const Model& model, std::size_t wanted) const override {
    auto graph = std::make_unique<SplitGraph>(model.as<OnnxStage>().model(), SplitGraph::Shapes::kCopied);
    const std::vector<std::string> refusals = openvino::find_refusals(*graph);
    return divide_onnx(std::move(graph), refusals, wanted);
  }

  // A plan's stages have been cut around what is refused, but those of a trial may not have been.
  std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                        const ExecutorRequest& request) const override {
    ExecutorRequest own = request;
    ExecutorRequest others = request;
    std::erase_if(own.devices, std::mem_fn(&Device::is_gpu));
    std::vector<std::unique_ptr<Executor>> made = try_to_make(model, own);
    if (!made.empty()) std::erase_if(others.devices, std::not_fn(&Device::is_gpu));
    std::ranges::replace_if(others.devices, &Device::is_openvino, Device({Device().cpus().front()}));
    std::vector<std::unique_ptr<Executor>> executors = onnxruntime_engine().make_executors(model, others);
    for (std::size_t i = 0, next = 0; next < made.size(); ++i) {
      if (!request.devices[i].is_gpu())
        executors.insert(executors.begin() + static_cast<std::ptrdiff_t>(i), std::move(made[next++]));
    }
    return executors;
  }

 private:
  std::vector<std::unique_ptr<Executor>> try_to_make(const Model& model,
                                                     const ExecutorRequest& request) const {
    if (request.devices.empty() || request.piece_bytes > 0) return {};
    const std::unique_ptr<ModelParts> parts = divide(model, 1);
    if (parts->size() > 1 || !parts->refusal(0).empty()) return {};
    try {
      return openvino::make_executors(openvino_runtime(), model.as<OnnxStage>().model(), request);
    } catch (const std::exception& error) {
      log::warning("a stage runs in ONNX Runtime, since OpenVINO cannot read it: {}",
                   printable(error.what()));
      return {};
    }
  }
};

}  // namespace

const Engine& openvino_engine() {
  static const OpenVinoEngine engine;
  return engine;
}

}  // namespace sluice
