#include "formats/tvm/module_files.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "formats/tvm/elf_library.h"
#include "formats/tvm/link.h"
#include "formats/tvm/params.h"
#include "formats/tvm/unpack.h"

namespace sluice::tvm {
namespace {

namespace fs = std::filesystem;

constexpr int kMostNestedArchives = 2;  // tvmc may put a tar of objects into its package

bool is_library_file(const fs::path& file) {
  const std::string extension = extension_of(file);
  return extension == ".so" || extension == ".dylib" || extension == ".dll" ||
         is_elf(MappedFile(file).text());
}

// What a folder or an archive holds. Files are known by their contents, or if those are damaged, by name.
struct Contents {
  std::vector<ModuleFile> libraries;
  std::vector<ModuleFile> archives;
  std::vector<ModuleFile> unlinked;
  std::vector<ModuleFile> graphs;
  std::vector<ModuleFile> other_json;
  std::vector<ModuleFile> params;

  void add(const ModuleFile& file) {
    if (file.path.filename().string().starts_with('.')) return;  // such as macOS's "._lib.so"
    const MappedFile mapped(file.path);
    const std::string extension = extension_of(file.path);
    if (is_elf_object(mapped.text()) || extension == ".o" || extension == ".c" || extension == ".cc") {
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
  Finder(const StageFiles& given, Snapshot& snapshot) : snapshot_(snapshot) {
    if (!given.json.empty()) found_.graph = {given.json, given.json};
    if (!given.params.empty()) found_.params = {given.params, given.params};
  }

  ModuleFiles find(const fs::path& path) && {
    const ModuleFile given{path, path};
    if (!fs::is_directory(path)) {
      open(given, 0);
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
    if (!is_tar_file(file.path)) {
      found_.library = file;
      return;
    }
    if (depth == kMostNestedArchives)
      fail("{} lies in more than the limit of {} archives", file.label, depth);
    Contents contents;
    for (const fs::path& path :
         with_context(file.label, [&] { return unpack_tar(file.path, new_folder()); })) {
      contents.add({path, fmt::format("{}: {}", file.label, printable(path.filename().string()))});
    }
    choose(contents, file, depth + 1);
  }

  void choose(const Contents& contents, const ModuleFile& holder, int depth) {
    if (!found_.graph) found_.graph = at_most_one(contents.graphs, "graphs", holder);
    if (contents.other_json.size() == 1) found_.only_json = contents.other_json.front();
    if (!found_.params) found_.params = at_most_one(contents.params, "params files", holder);
    const auto& candidates = contents.libraries.empty() ? contents.archives : contents.libraries;
    if (const auto library = at_most_one(candidates, "libraries", holder)) {
      open(*library, depth);
    } else if (contents.unlinked.empty()) {
      fail("{} holds no TVM library", holder.label);
    } else {
      std::vector<fs::path> parts;
      for (const ModuleFile& part : contents.unlinked) parts.push_back(part.path);
      found_.library = {with_context(holder.label, [&] { return link_library(parts, new_folder()); }),
                        holder.label};
    }
  }

  Snapshot& snapshot_;
  ModuleFiles found_;
};

}  // namespace

ModuleFiles find_module_files(const StageFiles& given, Snapshot& snapshot) {
  return Finder(given, snapshot).find(given.lib);
}

bool is_tvm_module(const fs::path& path) {
  const auto is_module = [](const fs::path& file) {
    return fs::is_regular_file(file) && (is_library_file(file) || is_tar_file(file));
  };
  return fs::is_directory(path) ? std::ranges::any_of(fs::directory_iterator(path), is_module)
                                : is_module(path);
}

}  // namespace sluice::tvm
