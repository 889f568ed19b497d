#include "formats/tvm/module_files.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "formats/tvm/elf_library.h"
#include "formats/tvm/link.h"
#include "formats/tvm/mlf.h"
#include "formats/tvm/params.h"
#include "formats/tvm/unpack.h"
#include "formats/tvm/wasm_module.h"

namespace sluice::tvm {
namespace {

namespace fs = std::filesystem;

constexpr int kMostNestedArchives = 2;  // tvmc may put a tar of objects into its package

bool is_library_file(const fs::path& file) {
  const std::string extension = extension_of(file);
  return extension == ".so" || extension == ".dylib" || extension == ".dll" ||
         is_elf(MappedFile(file).text());
}

enum class WasmForm : std::uint8_t { kModule, kArchive, kObject };  // the most finished first

std::optional<WasmForm> wasm_form_of(const fs::path& file) {
  const MappedFile mapped(file);
  if (is_wasm_archive(mapped.text())) return WasmForm::kArchive;
  if (!is_wasm(mapped.text()) && extension_of(file) != ".wasm") return std::nullopt;
  try {
    return read_wasm_interface(mapped.text()).is_object ? WasmForm::kObject : WasmForm::kModule;
  } catch (const Error&) {
    return WasmForm::kModule;  // if it is chosen, reading it says what is wrong
  }
}

// What a folder or an archive holds. Files are known by their contents, or if those are damaged, by name.
struct Contents {
  std::vector<ModuleFile> libraries;
  std::vector<ModuleFile> archives;
  std::vector<ModuleFile> unlinked;
  std::map<WasmForm, std::vector<ModuleFile>> wasm;
  std::vector<ModuleFile> graphs;
  std::vector<ModuleFile> other_json;
  std::vector<ModuleFile> params;

  void add(const ModuleFile& file) {
    if (file.path.filename().string().starts_with('.')) return;  // such as macOS's "._lib.so"
    const MappedFile mapped(file.path);
    const std::string extension = extension_of(file.path);
    if (const auto form = wasm_form_of(file.path)) {
      wasm[*form].push_back(file);
    } else if (is_elf_object(mapped.text()) || extension == ".o" || extension == ".c" || extension == ".cc") {
      unlinked.push_back(file);
    } else if (is_library_file(file.path)) {
      libraries.push_back(file);
    } else if (is_tar_file(file.path)) {
      archives.push_back(file);
    } else if (extension == ".json") {
      (mapped.text().find("\"node_row_ptr\"") != std::string::npos ? graphs : other_json).push_back(file);
    } else if (is_params(mapped.text()) || lower_case(file.path.string()).ends_with("params")) {
      params.push_back(file);
    }
  }
};

std::optional<ModuleFile> at_most_one(const std::vector<ModuleFile>& files, std::string_view kind,
                                      const ModuleFile& holder) {
  if (files.empty()) return std::nullopt;
  if (files.size() == 1) return files.front();
  fail("{} has several {}, such as {} and {}; keep one, or name each file in a pipeline file", holder.label,
       kind, quote(files[0].path.filename().string()), quote(files[1].path.filename().string()));
}

class Finder {
 public:
  Finder(const StageFiles& given, Snapshot& snapshot) : options_(given.archive), snapshot_(snapshot) {
    if (!given.json.empty()) found_.graph = {given.json, given.json};
    if (!given.params.empty()) found_.params = {given.params, given.params};
  }

  ModuleFiles find(const fs::path& path) && {
    const ModuleFile given{path, path};
    if (!fs::is_directory(path)) {
      open(given, 0);
      return std::move(found_);
    }
    if (is_mlf_folder(path)) {
      open_mlf(take_mlf_folder(path, snapshot_), given);
      return std::move(found_);
    }
    std::vector<fs::path> paths(fs::directory_iterator(path), {});
    std::ranges::sort(paths);
    Contents contents;
    for (const fs::path& inside : paths) {
      if (fs::is_regular_file(inside)) contents.add({inside, inside});
    }
    contents.unlinked.clear();  // sources that lie about in a folder are not the model
    choose(contents, given, 0);
    return std::move(found_);
  }

 private:
  const fs::path& new_folder() { return found_.storage.emplace_back(std::make_unique<ScratchDir>())->path(); }

  void open(ModuleFile file, int depth) {
    file.path = snapshot_.take(file.path).path;
    if (const auto form = wasm_form_of(file.path)) return open_wasm(*form, {file}, file);
    if (!is_tar_file(file.path)) {
      found_.library = file;
      return;
    }
    if (depth == kMostNestedArchives)
      fail("{} lies in more than the limit of {} archives", file.label, depth);
    const Members members = with_context(file.label, [&] { return unpack_tar(file.path, new_folder()); });
    if (const auto mlf = as_mlf(members)) return open_mlf(*mlf, file);
    Contents contents;
    for (const auto& [name, path] : members) contents.add(member_of(file, path));
    choose(contents, file, depth + 1);
  }

  static ModuleFile member_of(const ModuleFile& holder, const fs::path& path) {
    return {path, fmt::format("{}: {}", holder.label, printable(path.filename().string()))};
  }

  void open_mlf(const Members& members, const ModuleFile& holder) {
    const StageFiles built =
        with_context(holder.label, [&] { return build_mlf(members, options_, new_folder()); });
    found_.library = {built.lib, holder.label};
    if (!found_.graph) found_.graph = member_of(holder, built.json);
    if (!found_.params && !built.params.empty()) found_.params = member_of(holder, built.params);
  }

  // The files are from the snapshot.
  void open_wasm(WasmForm form, const std::vector<ModuleFile>& files, const ModuleFile& holder) {
    if (form != WasmForm::kModule) return link(files, holder, link_wasm);
    found_.library = at_most_one(files, "libraries", holder).value_or(holder);
    // Native code must not pass for a module, which users take to be in a sandbox.
    with_context(found_.library.label, [&] { read_wasm_interface(MappedFile(found_.library.path).text()); });
  }

  template <typename Linker>
  void link(const std::vector<ModuleFile>& files, const ModuleFile& holder, const Linker& linker) {
    std::vector<fs::path> parts;
    for (const ModuleFile& part : files) parts.push_back(part.path);
    found_.library = {with_context(holder.label, [&] { return linker(parts, new_folder()); }), holder.label};
  }

  void choose(const Contents& contents, const ModuleFile& holder, int depth) {
    if (!found_.graph) found_.graph = at_most_one(contents.graphs, "graphs", holder);
    if (contents.other_json.size() == 1) found_.only_json = contents.other_json.front();
    if (!found_.params) found_.params = at_most_one(contents.params, "params files", holder);
    const auto& candidates = contents.libraries.empty() ? contents.archives : contents.libraries;
    if (const auto library = at_most_one(candidates, "libraries", holder)) {
      open(*library, depth);
    } else if (!contents.wasm.empty()) {
      auto [form, files] = *contents.wasm.begin();
      for (ModuleFile& file : files) file.path = snapshot_.take(file.path).path;
      open_wasm(form, files, holder);
    } else if (contents.unlinked.empty()) {
      fail("{} holds no TVM library", holder.label);
    } else {
      link(contents.unlinked, holder, [](const std::vector<fs::path>& parts, const fs::path& folder) {
        return link_library(parts, folder, CFiles::kAsTheCompilerLikes);
      });
    }
  }

  const ArchiveOptions& options_;
  Snapshot& snapshot_;
  ModuleFiles found_;
};

}  // namespace

ModuleFiles find_module_files(const StageFiles& given, Snapshot& snapshot) {
  return Finder(given, snapshot).find(given.lib);
}

bool is_tvm_module(const fs::path& path) {
  const auto is_module = [](const fs::path& file) {
    return fs::is_regular_file(file) && (is_library_file(file) || is_tar_file(file) || wasm_form_of(file));
  };
  return fs::is_directory(path)
             ? is_mlf_folder(path) || std::ranges::any_of(fs::directory_iterator(path), is_module)
             : is_module(path);
}

}  // namespace sluice::tvm
