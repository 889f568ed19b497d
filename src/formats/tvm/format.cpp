#include <algorithm>

#include "base/json_value.h"
#include "base/text.h"
#include "formats/tvm/blob.h"
#include "formats/tvm/elf_library.h"
#include "formats/tvm/module_files.h"
#include "formats/tvm/stage.h"
#include "formats/tvm/wasm_module.h"

namespace sluice::tvm {
namespace {

// A library's code, and whatever was exported along with it.
struct OpenedLibrary {
  std::shared_ptr<const LibraryFile> library;
  Blob blob;
};

OpenedLibrary open_library(std::string_view file) {
  if (is_wasm(file)) return {LibraryFile::share(std::string(file), {})};
  const ElfLibrary elf(file);
  const ElfLibrary::Symbol* blob_symbol = nullptr;
  for (const ElfLibrary::Symbol& symbol : elf.symbols()) {
    if (symbol.name.starts_with("__tvm_ffi_") || symbol.name.starts_with("TVMFFI")) {
      fail(
          "it comes from post-Relay TVM, which has no graphs; build it with relay.build in TVM v0.19 or "
          "older");
    }
    if (symbol.name.ends_with("__tvm_dev_mblob") && !symbol.imported()) blob_symbol = &symbol;
  }
  Blob blob = blob_symbol != nullptr ? parse_blob(elf.contents(*blob_symbol)) : Blob();

  // A factory's weights are cut out, or they would be in memory twice, and in every stage of a bundle.
  std::string code =
      blob.params.empty() ? std::string(file) : elf.with_shorter(*blob_symbol, blob.without_params);
  auto library = LibraryFile::share(std::move(code), std::move(blob.device_code));
  return {std::move(library), std::move(blob)};
}

// A file with the library's name and another extension. That of libgraph_wasm32.a is "graph".
std::optional<ModuleFile> sibling_of(std::filesystem::path library, const char* extension) {
  constexpr std::string_view kSuffix = "_wasm32.a";
  const std::string name = library.filename();
  if (std::string_view stem = name; stem.ends_with(kSuffix) && take_prefix(stem, "lib"))
    library.replace_filename(std::string(stem.substr(0, stem.size() - kSuffix.size())) + ".a");
  if (!std::filesystem::is_regular_file(library.replace_extension(extension))) return std::nullopt;
  return ModuleFile{library, library};
}

Graph read_graph(const ModuleFiles& files, const OpenedLibrary& opened, Snapshot& snapshot) {
  const Blob& blob = opened.blob;
  const auto parse = [&](std::string_view json) { return parse_graph(json, opened.library->device_type()); };
  if (files.graph) {
    const MappedFile json(snapshot.take(files.graph->path).path);
    return with_context(files.graph->label, [&] { return parse(json.text()); });
  }
  return with_context(files.library.label, [&] {
    if (blob.graph_json) return parse(*blob.graph_json);
    fail(
        "it holds no graph; name the folder that has its .json and params too, or name all three in a "
        "pipeline file");
  });
}

class ModuleFormat final : public Format {
 public:
  bool recognizes(const std::filesystem::path& lib) const override { return is_tvm_module(lib); }

  ModelPtr read(const StageFiles& given, Snapshot& snapshot) const override {
    ModuleFiles files = find_module_files(given, snapshot);
    const MappedFile library_file(files.library.path);
    const OpenedLibrary opened =
        with_context(files.library.label, [&] { return open_library(library_file.text()); });
    if (!files.graph && !opened.blob.graph_json)
      files.graph = files.only_json ? files.only_json : sibling_of(given.lib, ".json");
    if (!files.params && opened.blob.params.empty() && !opened.library->is_aot())
      files.params = sibling_of(given.lib, ".params");

    Graph graph = read_graph(files, opened, snapshot);
    const auto params_file =
        files.params ? std::make_unique<MappedFile>(snapshot.take(files.params->path).path) : nullptr;
    Weights weights = with_context(files.params.value_or(files.library).label, [&] {
      const std::vector<Param> offered = params_file ? parse_params(params_file->text()) : opened.blob.params;
      const LinkedParams none = [](std::size_t /*storage_id*/) { return nullptr; };
      return copy_weights(
          match_params(graph, offered,
                       opened.library->has_function(kLinkedParamLookup) && !opened.library->is_wasm()
                           ? LinkedParams()
                           : none),
          params_file ? params_file.get() : &library_file);
    });
    return with_context(files.library.label, [&] {
      return std::make_shared<const TvmStage>(opened.library, std::move(graph), std::move(weights));
    });
  }

  // A graph alone does not tell weights from inputs.
  std::optional<Signature> read_signature(std::string_view json,
                                          const std::vector<std::string>& inputs) const override {
    if (!JsonValue::parse(json).find("nodes")) return std::nullopt;
    return signature_of(parse_graph(json),
                        [&](const Node& node) { return std::ranges::count(inputs, node.name) > 0; });
  }
};

}  // namespace

const Format& module_format() {
  static const ModuleFormat format;
  return format;
}

}  // namespace sluice::tvm
