#include "formats/python/stage.h"

#include <set>

#include "base/files.h"
#include "tensor/signature_json.h"

namespace sluice::python {
namespace {

namespace fs = std::filesystem;

class ClassFormat final : public Format {
 public:
  bool recognizes(const fs::path& lib) const override { return extension_of(lib) == ".py"; }
  bool takes_companions() const override { return true; }

  ModelPtr read(const StageFiles& files, Snapshot& snapshot) const override {
    const MappedFile json(snapshot.take(files.json).path);
    Signature signature =
        with_context(files.json.string(), [&] { return signature_from(JsonValue::parse(json.text())); });
    return std::make_shared<PythonStage>(files, std::move(signature), snapshot);
  }
};

fs::path in_full(const fs::path& path) {
  return (fs::absolute(path.empty() ? "." : path) / "").lexically_normal().parent_path();
}

// The deepest folder that holds the working folder and every file.
fs::path top_of(const StageFiles& files) {
  fs::path top = in_full(files.python.folder);
  for (const fs::path& file : files.all()) {
    while (std::ranges::mismatch(top, in_full(file)).in1 != top.end()) top = top.parent_path();
  }
  return top;
}

// Keeps the files' places relative to each other, and returns their paths relative to `folder`.
StageFiles copy_tree(StageFiles files, const fs::path& folder, Snapshot& snapshot) {
  files.json.clear();
  const fs::path top = top_of(files);
  const auto place_of = [&](const fs::path& path) {
    return in_full("/code" / in_full(path).lexically_relative(top)).relative_path();
  };
  const auto copy = [&](const fs::path& file) {
    fs::path place = place_of(file);
    fs::create_directories((folder / place).parent_path());
    fs::copy_file(snapshot.take(file).path, folder / place, fs::copy_options::skip_existing);
    return place;
  };
  files.lib = copy(files.lib);
  std::set<fs::path> companions;
  for (const fs::path& file : files.companions) companions.insert(copy(file));
  companions.erase(files.lib);
  files.companions.assign(companions.begin(), companions.end());
  files.python.folder = place_of(files.python.folder);
  fs::create_directories(folder / files.python.folder);
  return files;
}

}  // namespace

const Format& class_format() {
  static const ClassFormat format;
  return format;
}

PythonStage::PythonStage(const StageFiles& originals, Signature signature, Snapshot& snapshot)
    : files_(copy_tree(originals, storage_->path(), snapshot).under(storage_->path())),
      signature_(std::move(signature)) {
  for (const fs::path& file : files_.all()) file_bytes_ += fs::file_size(file);
}

ModelPtr PythonStage::with_weights(const std::vector<NamedTensor>& /*weights*/) const {
  fail("a Python stage has no params to replace");
}

StageFiles PythonStage::save(const fs::path& folder) const {
  Snapshot in_place;
  StageFiles saved = copy_tree(files_, folder, in_place);
  saved.json = "graph.json";
  write_file(folder / saved.json, dump(to_json(signature_), 2) + "\n");
  return saved;
}

}  // namespace sluice::python
