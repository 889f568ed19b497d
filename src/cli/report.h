#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "partitioner/plan.h"

// The commands' output, as tables and as JSON.
namespace sluice::cli {

using Row = std::vector<std::string>;

// `alignment` has '<' or '>' for each column.
void print_table(std::string_view alignment, const std::vector<Row>& rows);

void print_json(const Json& json);

// Each with its type, shape and first values. As JSON, they are a list under `key`, without values.
void print_tensors(const std::string& key, const std::vector<NamedTensor>& tensors, bool json);

// The signature, and each stage with its devices, weights and bindings.
Json pipeline_json(const Pipeline& pipeline);

Json forecast_json(const Forecast& forecast);
Json lowering_json(const Lowering& lowering);

void print_stages(const Pipeline& pipeline);

// Prints the JSON document of `sluice profile` as tables.
void print_profile(const Json& profile);

}  // namespace sluice::cli
