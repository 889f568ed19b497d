#include "engines/tvm/engine.h"

#include <algorithm>

#include "engines/tvm/format/blob.h"
#include "engines/tvm/format/elf_library.h"
#include "engines/tvm/module_files.h"
#include "engines/tvm/trial.h"

namespace sluice::tvm {
namespace {

// A library's code, and whatever was exported along with it.
struct OpenedLibrary {
  std::shared_ptr<const Library> library;
  Blob blob;
};

OpenedLibrary open_library(std::string_view file) {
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

  // Without this, a factory's weights would be in memory twice, and in every stage of a bundle.
  std::string code =
      blob.params.empty() ? std::string(file) : elf.with_shorter(*blob_symbol, blob.without_params);
  auto library = Library::load(std::move(code), std::move(blob.device_code));
  return {std::move(library), std::move(blob)};
}

// A file with the library's name and another extension.
std::optional<ModuleFile> sibling_of(std::filesystem::path library, const char* extension) {
  if (!std::filesystem::is_regular_file(library.replace_extension(extension))) return std::nullopt;
  return ModuleFile{library, library};
}

Graph read_graph(const ModuleFiles& files, const OpenedLibrary& opened) {
  const Blob& blob = opened.blob;
  const auto parse = [&](std::string_view json) {
    return parse_graph(json, opened.library->device_kernels()->device_type());
  };
  if (files.graph) {
    const MappedFile json(files.graph->path);
    return with_context(files.graph->label, [&] { return parse(json.text()); });
  }
  return with_context(files.library.label, [&] {
    if (blob.graph_json) return parse(*blob.graph_json);
    fail(
        "it holds no graph; name the folder that has its .json and params too, or name all three in a "
        "pipeline file");
  });
}

}  // namespace

Signature signature_of_graph(std::string_view json, const std::vector<std::string>& inputs) {
  return signature_of(parse_graph(json),
                      [&](const Node& node) { return std::ranges::count(inputs, node.name) > 0; });
}

std::shared_ptr<const StageModel> load_tvm_stage(const StageFiles& given) {
  ModuleFiles files = find_module_files(given);
  const MappedFile library_file(files.library.path);
  const OpenedLibrary opened =
      with_context(files.library.label, [&] { return open_library(library_file.text()); });
  if (!files.graph && !opened.blob.graph_json)
    files.graph = files.only_json ? files.only_json : sibling_of(given.lib, ".json");
  if (!files.params && opened.blob.params.empty()) files.params = sibling_of(given.lib, ".params");

  Graph graph = read_graph(files, opened);
  const auto params_file = files.params ? std::make_unique<MappedFile>(files.params->path) : nullptr;
  Weights weights = with_context(files.params.value_or(files.library).label, [&] {
    const std::vector<Param> offered = params_file ? parse_params(params_file->text()) : opened.blob.params;
    return copy_weights(match_params(graph, offered, *opened.library),
                        params_file ? params_file.get() : &library_file);
  });
  return with_context(files.library.label, [&] {
    auto stage = std::make_shared<const TvmStage>(opened.library, std::move(graph), std::move(weights));
    run_trial(*stage);
    return stage;
  });
}

}  // namespace sluice::tvm
