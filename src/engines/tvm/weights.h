#pragma once

#include <map>

#include "core/files.h"
#include "engines/tvm/format/graph.h"
#include "engines/tvm/format/params.h"
#include "engines/tvm/library.h"

namespace sluice::tvm {

// By name. Every stage and executor that uses a weight holds the same memory.
using Weights = std::map<std::string, Tensor, std::less<>>;

// Of `offered`, the params that the graph reads, and any that are linked into the library. Throws if one
// does not fit the graph, or a weight is missing.
std::vector<Param> match_params(const Graph& graph, const std::vector<Param>& offered,
                                const Library& library);

// Into one block of aligned memory. `source` is the file that they lie in, if any: it is kept from becoming
// resident as well.
Weights copy_weights(const std::vector<Param>& params, const MappedFile* source = nullptr);

void write_params_file(const std::filesystem::path& path, const std::vector<Param>& params);

// Views of the tensors.
std::vector<Param> params_of(const std::vector<NamedTensor>& tensors);

}  // namespace sluice::tvm
