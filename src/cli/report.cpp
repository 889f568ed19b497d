#include "cli/report.h"

#include "base/text.h"
#include "engines/registry.h"
#include "tensor/signature_json.h"

namespace sluice::cli {
namespace {

constexpr std::size_t kPreviewElements = 6;

std::string preview(const Tensor& tensor) {
  std::string text;
  for (std::size_t i = 0; i < std::min(tensor.size(), kPreviewElements); ++i) {
    if (tensor.type() == DataType::kBytes) {
      text += quote(tensor.elements<std::string>()[i]) + " ";
    } else {
      with_element_type(tensor.type(), [&]<typename Element>() {
        text += fmt::format("{:g} ", to_double(tensor.elements<Element>()[i]));
      });
    }
  }
  return tensor.size() > kPreviewElements ? text + "..." : text;
}

}  // namespace

void print_table(std::string_view alignment, const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      line += alignment[i] == '<' ? fmt::format("{:<{}}  ", cell, widths[i])
                                  : fmt::format("{:>{}}  ", cell, widths[i]);
    }
    fmt::println("{}", line.erase(line.find_last_not_of(' ') + 1));
  }
}

void print_json(const Json& json) {
  fmt::println("{}", dump(json, 2));
}

void print_tensors(const std::string& key, const std::vector<NamedTensor>& tensors, bool json) {
  Json listed = Json::array();
  std::vector<Row> rows;
  for (const auto& [name, tensor] : tensors) {
    listed.push_back(to_json(fixed_spec(name, tensor.type(), tensor.shape())));
    rows.push_back(
        {name, std::string(name_of(tensor.type())), format_shape(tensor.shape()), preview(tensor)});
  }
  if (json) {
    print_json({{key, listed}});
  } else {
    print_table("<<<<", rows);
  }
}

Json pipeline_json(const Pipeline& pipeline) {
  Json json = to_json(without_states(pipeline));
  for (std::size_t i = 0, listed = 0; i < pipeline.outputs.size(); ++i) {
    if (!is_state_output(pipeline, i))
      json["outputs"][listed++]["source"] = pipeline.name_of(pipeline.outputs[i]);
  }
  std::uint64_t total_weights = 0;
  for (const Stage& stage : pipeline.stages) {
    const std::uint64_t weights = stage.model->weight_bytes();
    total_weights += weights;
    Json entry{{"name", stage.name},
               {"devices", device_names(stage.devices)},
               {"engine", can_read(*stage.model) ? Json(engine_for(*stage.model).name()) : Json()},
               {"site", pipeline.site_of(stage)},
               {"precision", name_of(stage.compute.arithmetic())},
               {"node_count", stage.model->node_count()},
               {"weight_bytes", weights}};
    for (const auto& [key, member] : kComputeSwitches) entry[key] = false;
    entry.update(keys_of(stage.compute));
    entry.update(to_json(stage.model->signature()));
    for (const Binding& binding : stage.bindings) {
      entry["inputs"][binding.input]["source"] =
          is_state(pipeline, binding.source) ? "state" : pipeline.name_of(binding.source);
    }
    entry["state"] = state_names_of(pipeline, json["stages"].size());
    json["stages"].push_back(std::move(entry));
  }
  json["weight_bytes"] = total_weights;
  json["batch"] = pipeline.batch;
  if (const auto& language = pipeline.language) {
    json["language"] = {{"attention", kAttentionNames.at(static_cast<std::size_t>(language->attention))},
                        {"context", language->context},
                        {"vocabulary", language->vocabulary},
                        {"end_tokens", language->end_tokens},
                        {"token_bytes", token_bytes_of(pipeline)},
                        {"has_tokenizer", language->has_tokenizer()}};
  }
  return json;
}

Json forecast_json(const Forecast& forecast) {
  return {{"throughput", forecast.rate},
          {"latency_ms", 1000 * forecast.latency},
          {"bottleneck", forecast.bottleneck},
          {"lower_bound_ms", 1000 * forecast.lower_bound()},
          {"gap", forecast.gap},
          {"timed", forecast.timed}};
}

Json lowering_json(const Lowering& lowering) {
  return {{"tolerance", lowering.tolerance},
          {"samples", lowering.samples},
          {"held_out", lowering.held_out},
          {"error", lowering.error},
          {"held_out_error", lowering.held_out_error},
          {"gain", lowering.gain}};
}

void print_stages(const Pipeline& pipeline) {
  std::vector<Row> rows{{"stage", "device", "site", "nodes", "weights", "inputs", "outputs"}};
  for (const Stage& stage : pipeline.stages) {
    rows.push_back({stage.name, stage.devices.empty() ? "any" : format_devices(stage.devices),
                    std::string(pipeline.site_of(stage)), std::to_string(stage.model->node_count()),
                    format_bytes(stage.model->weight_bytes()), std::to_string(stage.bindings.size()),
                    std::to_string(stage.model->signature().outputs.size()), describe(stage.compute)});
    if (stage.compute != Compute() && rows.front().size() < rows.back().size())
      rows.front().emplace_back("computed with");
  }
  print_table("<<<>>>><", rows);
}

}  // namespace sluice::cli
