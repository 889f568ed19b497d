#pragma once

#include "core/stage_model.h"

namespace sluice::tvm {

// Whether it is a library or an archive, or a folder that holds one.
bool is_tvm_module(const std::filesystem::path& path);

// Reads a TVM stage, loads its code, and runs it once unless it needs a GPU. `given.lib` may hold the graph
// and params as well.
std::shared_ptr<const StageModel> load_tvm_stage(const StageFiles& given);

// From the graph alone, which does not tell weights from inputs.
Signature signature_of_graph(std::string_view json, const std::vector<std::string>& inputs);

}  // namespace sluice::tvm
