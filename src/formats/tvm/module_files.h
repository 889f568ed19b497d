#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/snapshot.h"
#include "pipeline/model.h"

namespace sluice::tvm {

// A file that may have come out of an archive.
struct ModuleFile {
  std::filesystem::path path;
  std::string label;  // for messages: the path that the user gave, and its name in there
};

struct ModuleFiles {
  ModuleFile library;  // a shared library or a WebAssembly module, from the snapshot
  std::optional<ModuleFile> graph;
  std::optional<ModuleFile> only_json;  // not a graph; if one is needed, its faults say why
  std::optional<ModuleFile> params;
  std::vector<std::unique_ptr<ScratchDir>> storage;  // keeps what was unpacked or linked
};

// Finds the three files in whatever `given.lib` is: a library, an archive or a folder. Object files and C
// sources are linked. A graph or params that `given` names come before those that were found.
ModuleFiles find_module_files(const StageFiles& given, Snapshot& snapshot);

bool is_tvm_module(const std::filesystem::path& path);

}  // namespace sluice::tvm
