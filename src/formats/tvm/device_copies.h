#pragma once

#include "formats/tvm/graph.h"

namespace sluice::tvm {

// The same nodes and entries, with only the copies that have a kernel on each side. The others become views,
// so an input or an output is wherever its kernels are, and what no kernel touches is on the CPU.
Graph without_edge_copies(Graph graph);

// The calls that the outputs need, in the fewest stages whose kernels are all on one type of device.
std::vector<std::vector<std::size_t>> stages_by_device(const Graph& graph);

}  // namespace sluice::tvm
