#pragma once

#include <map>

#include "base/files.h"
#include "formats/tvm/graph.h"
#include "formats/tvm/params.h"

namespace sluice::tvm {

// Weights by name. Every stage and executor that uses a weight holds the same memory.
using Weights = std::map<std::string, Tensor, std::less<>>;

// Gives a weight that is linked into the library, by its storage id, or null.
using LinkedParams = std::function<const void*(std::size_t storage_id)>;

// Of `offered`, the params that the graph reads, and any that are linked. Throws if one does not fit the
// graph. Also throws if a weight is missing, unless `linked` is empty, which means that they are not known
// yet.
std::vector<Param> match_params(const Graph& graph, const std::vector<Param>& offered,
                                const LinkedParams& linked);

// Copies the params into one block of aligned memory. `source` is the file that they lie in, if any: it is
// kept from becoming resident as well.
Weights copy_weights(const std::vector<Param>& params, const MappedFile* source = nullptr);

void write_params_file(const std::filesystem::path& path, const std::vector<Param>& params);

// Views of the tensors.
std::vector<Param> params_of(const std::vector<NamedTensor>& tensors);

}  // namespace sluice::tvm
