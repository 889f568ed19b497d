#include "pipeline/stage_keys.h"

#include "base/files.h"
#include "base/text.h"
#include "base/yaml_writer.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

std::vector<YamlValue> items_at(const YamlValue& stage, std::string_view key) {
  const YamlValue* list = stage.find(key);
  return list != nullptr ? list->items() : std::vector<YamlValue>();
}

void refuse_keys(const YamlValue& stage, std::initializer_list<std::string_view> keys,
                 std::string_view reason) {
  for (const std::string_view key : keys) {
    if (const YamlValue* value = stage.find(key)) fail_at(value->where(), "`{}` {}; remove it", key, reason);
  }
}

void add_tree(const YamlValue& item, std::vector<fs::path>& files) {
  if (!fs::is_directory(item.path())) return files.push_back(item.path());
  with_context(item.where().text(), [&] {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(item.path())) {
      if (entry.is_regular_file() && entry.path().parent_path().filename() != "__pycache__")
        files.push_back(entry.path());
    }
  });
}

StageFiles read_python(const YamlValue& stage, const YamlValue& python) {
  refuse_keys(stage, {"params", "operators", "model_name", "shapes"}, "is not for a Python stage");
  const std::string_view text = trim(python.text());
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon + 1 == text.size() ||
      extension_of(text.substr(0, colon)) != ".py")
    fail_at(python.where(), "write `python: FILE.py:CLASS`, not {}", quote(text));
  StageFiles files{
      .lib = python.path_of(text.substr(0, colon)),
      .python = {.name = std::string(trim(text.substr(colon + 1))), .folder = python.path_of(".")}};
  if (const YamlValue* options = stage.find("options"); options != nullptr && !options->entries().empty())
    files.python.options = dump(Json::parse(options->json()));
  if (const YamlValue* program = stage.find_filled("interpreter")) {
    const bool is_on_path = program->text().find('/') == std::string::npos;
    files.python.interpreter = is_on_path ? fs::path(program->text()) : fs::absolute(program->path());
  }
  if (const YamlValue* folder = stage.find("folder")) files.python.folder = folder->path();
  for (const YamlValue& item : items_at(stage, "files")) add_tree(item, files.companions);
  return files;
}

}  // namespace

Shape read_shape(const YamlValue& value) {
  Shape shape;
  for (const YamlValue& part : value.items())
    std::ranges::copy(part.parsed(parse_shape), std::back_inserter(shape));
  return shape;
}

std::map<std::string, Shape> read_shapes(const YamlValue& owner) {
  std::map<std::string, Shape> shapes;
  if (const YamlValue* listed = owner.find("shapes")) {
    for (const YamlValue& shape : listed->entries()) shapes[shape.name()] = read_shape(shape);
  }
  return shapes;
}

void refuse_stage_files(const YamlValue& stage) {
  fail_at(stage.where(), "give either `model`, or `lib` with `json` and `params`, or `python`");
}

StageFiles read_stage_files(const YamlValue& stage) {
  const auto path_at = [&](std::string_view key) {
    const YamlValue* value = stage.find(key);
    return value != nullptr ? value->path() : fs::path();
  };
  const std::array kinds{stage.find("model"), stage.find("lib"), stage.find("python")};
  if (std::ranges::count(kinds, nullptr) < 2) refuse_stage_files(stage);
  StageFiles files;
  if (const YamlValue* python = stage.find("python")) {
    files = read_python(stage, *python);
  } else {
    refuse_keys(stage, {"options", "interpreter", "files", "folder"}, "is only for a stage with `python`");
    files = {.lib = path_at(stage.find("model") != nullptr ? "model" : "lib"), .params = path_at("params")};
    for (const YamlValue& library : items_at(stage, "operators")) files.companions.push_back(library.path());
    if (const YamlValue* module = stage.find("model_name")) files.archive.module = module->text();
    files.archive.shapes = read_shapes(stage);
  }
  files.json = path_at("json");
  return files;
}

Location place_of_file(const YamlValue& stage, const fs::path& file) {
  for (const std::string_view key : {"model", "lib", "json", "params", "operators", "files"}) {
    for (const YamlValue& item : items_at(stage, key)) {
      if (item.path() == file) return item.where();
    }
  }
  const YamlValue* python = stage.find("python");
  return (python != nullptr ? *python : stage).where();
}

void emit_stage_files(YAML::Emitter& out, const StageFiles& files) {
  if (files.is_python()) {
    const PythonClass& python = files.python;
    out << "python" << files.lib.string() + ":" + python.name << "json" << files.json.string();
    out << "folder" << python.folder.string();
    if (!python.interpreter.empty()) out << "interpreter" << python.interpreter.string();
    if (const Json options = Json::parse(python.options); !options.empty())
      emit_json(out << "options", options);
  } else if (!files.lib.empty()) {
    out << "lib" << files.lib.string() << "json" << files.json.string() << "params" << files.params.string();
  }
  if (files.companions.empty()) return;
  out << (files.is_python() ? "files" : "operators") << YAML::BeginSeq;
  for (const fs::path& file : files.companions) out << file.string();
  out << YAML::EndSeq;
}

}  // namespace sluice
