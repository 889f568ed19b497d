#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "deployment/opened_model.h"
#include "engines/registry.h"
#include "partitioner/engines.h"
#include "partitioner/tuning/real_samples.h"

namespace sluice::cli {
namespace {

void print_pipeline(const Pipeline& pipeline) {
  std::vector<Row> rows;
  const Signature signature = without_states(pipeline);
  for (const TensorSpec& input : signature.inputs) {
    rows.push_back({"input", input.name, describe(input), input.optional ? "optional" : ""});
  }
  for (const TensorSpec& output : signature.outputs) {
    rows.push_back({"output", output.name, describe(output)});
  }
  for (const auto& [input, output] : pipeline.states) {
    const TensorSpec& spec = pipeline.signature.inputs[input];
    rows.push_back(
        {"state", spec.name, describe(spec), "from " + pipeline.name_of(pipeline.outputs[output])});
  }
  rows.emplace_back();
  print_table("<<<<", rows);
  print_stages(pipeline);
}

void print_bindings(const Pipeline& pipeline) {
  std::vector<Row> rows{{}, {"binding", "from", "type"}};
  const auto add = [&](const std::string& name, Port source) {
    rows.push_back({name, pipeline.name_of(source), describe(pipeline.spec_of(source))});
  };
  for (const Stage& stage : pipeline.stages) {
    for (const auto& [input, source] : stage.bindings) {
      if (!is_state(pipeline, source))
        add(stage.name + "." + stage.model->signature().inputs[input].name, source);
    }
  }
  for (std::size_t i = 0; i < pipeline.outputs.size(); ++i) {
    if (!is_state_output(pipeline, i))
      add("output " + pipeline.signature.outputs[i].name, pipeline.outputs[i]);
  }
  print_table("<<<", rows);
}

Json cuts_json(const std::vector<CutPoint>& points) {
  Json cuts = Json::array();
  for (const auto& [tensor, op, layer, boundary] : points) {
    cuts.push_back({{"tensor", tensor},
                    {"op", op},
                    {"layer", layer.empty() ? Json() : Json(layer)},
                    {"weight_bytes_before", static_cast<std::uint64_t>(boundary.weight_bytes_before)},
                    {"time_before", boundary.time_before},
                    {"tensors", boundary.tensors},
                    {"bytes", boundary.bytes}});
  }
  return cuts;
}

void print_cuts(const Json& cuts) {
  std::vector<Row> rows{
      {}, {"time before", "weights before", "tensors", "bytes", "layer", "operator", "cut after"}};
  for (const Json& cut : cuts) {
    rows.push_back({fmt::format("{:.1f}%", 100 * cut.at("time_before").get<double>()),
                    format_bytes(cut.at("weight_bytes_before")), dump(cut.at("tensors")),
                    format_bytes(cut.at("bytes")),
                    cut.at("layer").is_null() ? "-" : cut.at("layer").get<std::string>(), cut.at("op"),
                    cut.at("tensor")});
  }
  print_table(">>>><<<", rows);
}

using KernelCounts = std::vector<std::map<std::string, std::size_t>>;  // by stage

KernelCounts count_kernels(const Pipeline& pipeline) {
  KernelCounts counts;
  for (const Stage& stage : compile(pipeline).stages)
    counts.push_back(can_read(*stage.model) ? engine_for(*stage.model).count_kernels(*stage.model)
                                            : KernelCounts::value_type());
  return counts;
}

void print_kernels(const Pipeline& pipeline, const KernelCounts& counts) {
  std::vector<Row> rows{{}, {"stage", "kernel", "count"}};
  for (std::size_t i = 0; i < counts.size(); ++i) {
    for (const auto& [op, count] : counts[i]) {
      rows.push_back({pipeline.stages[i].name, op, std::to_string(count)});
    }
  }
  print_table("<<>", rows);
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  ModelConfig config = model_config(arguments);
  PartitionOptions& options = config.partition;
  options.runs_the_plan = false;
  const Source source = open_source(config.source, config.opening);
  const bool rearranged =
      options.asks_for_cuts() || options.sets_limits() || !options.devices.empty() || options.tolerance;
  measure_with_first_sample(options);
  Pipeline pipeline =
      rearranged ? arrange(source, options).pipeline : cut_for_engines(source.pipeline, source, {});
  for (const std::string& change : describe_changes(pipeline)) log::warning("on this machine, {}", change);
  pipeline.is_inline = reason_to_run_inline(source, config).has_value();
  const Json cuts = arguments.list_cuts ? cuts_json(find_cut_points(source, options)) : Json();
  const KernelCounts kernels = arguments.list_kernels ? count_kernels(pipeline) : KernelCounts();
  const std::string objection = prove_independent_rows(source.pipeline).objection;
  if (arguments.json) {
    Json json{{"kind", name_of(source.kind)}};
    json.update(pipeline_json(pipeline));
    json["not_batchable"] = objection.empty() ? Json() : Json(objection);
    if (arguments.list_cuts) json["cuts"] = cuts;
    for (std::size_t i = 0; i < kernels.size(); ++i) json["stages"][i]["kernels"] = kernels[i];
    print_json(json);
    return;
  }
  print_pipeline(pipeline);
  if (source.kind != Source::Kind::kModel || pipeline.stages.size() > 1) print_bindings(pipeline);
  print_table(
      "<<", {{}, {"batching", objection.empty() ? "safe: no row can affect another" : "off: " + objection}});
  if (arguments.list_cuts) print_cuts(cuts);
  if (arguments.list_kernels) print_kernels(pipeline, kernels);
}

}  // namespace sluice::cli
