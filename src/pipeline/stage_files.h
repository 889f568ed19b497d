#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace sluice {

// What makes a stage of a Python file.
struct PythonClass {
  std::string name;                   // empty for any other stage
  std::string options = "{}";         // a JSON object, with the constructor's arguments
  std::filesystem::path interpreter;  // empty for the default; without a folder, it is on PATH
  std::filesystem::path folder;       // its working folder
};

// What a user adds to a Model Library Format archive. A saved stage needs neither.
struct ArchiveOptions {
  std::string module;                   // which of its models
  std::map<std::string, Shape> shapes;  // of an AOT model's inputs and outputs
};

// A stage on disk. A lone model file is a `lib` with neither `json` nor `params`.
struct StageFiles {
  std::filesystem::path lib;
  std::filesystem::path json;
  std::filesystem::path params;
  std::vector<std::filesystem::path> companions;  // libraries of operators, or a Python stage's other files
  PythonClass python;
  ArchiveOptions archive;

  bool is_python() const { return !python.name.empty(); }

  // The files that it names, in the order above.
  std::vector<std::filesystem::path> all() const {
    std::vector<std::filesystem::path> files{lib, json, params};
    files.insert(files.end(), companions.begin(), companions.end());
    std::erase(files, std::filesystem::path());
    return files;
  }

  // The same, with `folder` before each relative path.
  StageFiles under(const std::filesystem::path& folder) const {
    StageFiles moved = *this;
    for (std::filesystem::path* path : {&moved.lib, &moved.json, &moved.params, &moved.python.folder}) {
      if (!path->empty()) *path = folder / *path;
    }
    for (std::filesystem::path& path : moved.companions) path = folder / path;
    return moved;
  }

  // What decides its answers apart from its files, for its checksum.
  std::string settings() const { return is_python() ? python.name + python.options : ""; }
};

}  // namespace sluice
