#pragma once

#include "partitioner/plan.h"
#include "partitioner/search/cost_table.h"
#include "runtime/source.h"

// The ways from a source to a plan. They differ in how much time they spend.
namespace sluice {

// Measures a lone model, cuts and places it as well as the options allow, times the finalists, and checks the
// winner against the uncut model. A pipeline keeps its stages, and those without devices are placed likewise.
Plan partition(const Source& source, const PartitionOptions& options);

// Like partition, but what the options say no more about is only dealt out to the cores if it cannot be
// measured.
Plan plan_for_serving(const Source& source, const PartitionOptions& options);

// Times no finalist, and measures only if the options ask it to choose cuts or to keep limits.
Plan arrange(const Source& source, const PartitionOptions& options);

// The times of a lone model's nodes, or of a pipeline's stages, at every width and batch size worth trying.
CostTable measure_source(const Source& source, const PartitionOptions& options);

// Their times are shares of the whole model's.
std::vector<CutPoint> find_cut_points(const Source& source, const PartitionOptions& options);

}  // namespace sluice
