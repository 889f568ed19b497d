#include "engines/engine.h"

#include "engines/python/executor.h"
#include "engines/python/interpreter.h"

namespace sluice {
namespace {

class PythonEngine final : public Engine {
 public:
  std::string_view name() const override { return "python"; }
  const Format& format() const override { return python::class_format(); }
  std::string_view needs_installed() const override { return "Python, NumPy and the stage's own packages"; }

  // Constructs the class once, to learn its signature and which files it needs.
  ModelPtr read_own_file(const StageFiles& files, Snapshot& snapshot) const override {
    if (!files.is_python())
      fail("{} is Python; name it in a pipeline file, as `python: FILE.py:CLASS`", files.lib.string());
    if (!files.json.empty()) return nullptr;
    snapshot.take(files.lib);  // so that a change from now on is noticed
    auto [signature, needed] = python::Interpreter(files, Device(), true).describe();
    StageFiles all = files;
    all.companions.insert(all.companions.end(), needed.begin(), needed.end());
    return std::make_shared<python::PythonStage>(all, std::move(signature), snapshot);
  }

  std::optional<std::string> why_unsupported(const Model& /*model*/, Device::Kind kind) const override {
    if (kind == Device::Kind::kCpu) return std::nullopt;
    return "a Python stage runs on CPU cores, from which its own code may use a GPU";
  }

  std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                        const ExecutorRequest& request) const override {
    return python::make_executors(model.as<python::PythonStage>(), request.inputs, request.devices);
  }
};

}  // namespace

const Engine& python_engine() {
  static const PythonEngine engine;
  return engine;
}

}  // namespace sluice
