#pragma once

#include <string_view>

#include "partitioner/search/cost_table.h"

namespace sluice {

struct CostFile {
  CostTable table;
  std::vector<std::int64_t> node_ids;  // the file's own id for each node
};

// Reads Sluice's own JSON, or a placement workload of Tarnawski et al. Throws, naming the key at fault.
CostFile parse_cost_file(std::string_view text);

std::string format_cost_file(const CostTable& table);

}  // namespace sluice
