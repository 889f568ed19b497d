#pragma once

#include "partitioner/plan.h"
#include "partitioner/search/cost_table.h"
#include "source/source.h"

// The ways from a source to a plan. They differ in how much time they spend. Those that time candidates
// also choose engines, and all of them spend a tolerance.
namespace sluice {

// Measures a lone model, cuts and places it as well as the options allow, times the candidates, and checks
// the winner against the uncut model. A pipeline keeps its stages, unless the options ask for more.
Plan partition(const Source& source, const PartitionOptions& options);

// Like partition(), but if measuring fails and the options demand no cuts or limits, assigns devices untimed.
Plan plan_for_serving(const Source& source, const PartitionOptions& options);

// Plans without trial runs, and measures nodes only if the options ask for cuts or set limits.
Plan arrange(const Source& source, const PartitionOptions& options);

// The times of a lone model's nodes, or of a pipeline's stages, at every width and batch size worth trying.
CostTable measure_source(const Source& source, const PartitionOptions& options);

// Lists where a lone model can be cut. The times are shares of the whole model's.
std::vector<CutPoint> find_cut_points(const Source& source, const PartitionOptions& options);

}  // namespace sluice
