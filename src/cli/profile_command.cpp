#include <cmath>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "deployment/deploy.h"
#include "engines/registry.h"
#include "generation/completion.h"
#include "partitioner/assignment.h"
#include "partitioner/batch_probe.h"
#include "partitioner/engines.h"
#include "partitioner/search/cost_file.h"
#include "partitioner/tuning/tuner.h"
#include "platform/machine.h"
#include "profiler/crossings.h"
#include "profiler/generation_load.h"
#include "profiler/load.h"
#include "profiler/report/documents.h"
#include "profiler/report/page.h"
#include "profiler/report/trace.h"

namespace sluice::cli {
namespace {

constexpr double kMostSeconds = 86'400;
constexpr double kHighestRate = 1e6;
constexpr std::size_t kListedOperators = 20;
constexpr std::size_t kMostRunsInTrace = 50'000;

void require_within(std::string_view flag, double value, double most) {
  if (std::isnan(value) || value <= 0 || value > most)
    fail(ErrorCode::kUsage, "{} must be above 0 and at most {:.0f}", flag, most);
}

// Fails before the long work if the file could not be written after it.
void require_place_for(const std::filesystem::path& file) {
  if (file.empty()) return;
  if (std::filesystem::is_directory(file)) fail("cannot write {}: it is a folder", file.string());
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  if (!std::filesystem::is_directory(folder))
    fail("cannot write {}: there is no folder {}", file.string(), folder.string());
}

void save(const std::string& file, const std::string& text) {
  write_whole_file(file, [&](const std::filesystem::path& partial) { write_file(partial, text); });
  log::info("wrote {}", file);
}

// What was measured, and where its values came from.
Json inputs_json(const Sample& sample, const SampleHints& hints) {
  Json inputs = Json::array();
  for (const auto& [name, tensor] : sample.inputs)
    inputs.push_back(
        {{"name", name}, {"shape", tensor.shape()}, {"made_up", !index_of(hints.tensors, name)}});
  return inputs;
}

Load load_for(const Plan& plan, const Sample& sample, Batcher& running, double seconds) {
  const Pipeline& pipeline = plan.pipeline;
  log::info("running for {:g} s with {}", seconds, describe_shapes(sample.inputs));
  Load load{arrange_inputs(pipeline.signature, sample.inputs), duration_of(seconds)};
  try {
    if (pipeline.batch == 1) return load;
    if (!plan.rows.objection.empty()) fail("{}", plan.rows.objection);
    probe_rows(pipeline.signature, load.inputs, running);
    load.batch = std::max<std::size_t>(1, pipeline.batch / rows_of(load.inputs));
  } catch (const Error& error) {
    log::warning("not batching: {}", error.what());
  }
  return load;
}

Json sweep(Batcher& running, Load load) {
  load.duration /= 3;
  Json points = Json::array();
  for (std::size_t concurrency = 1; concurrency <= 2 * running.runner().traits().credits; concurrency *= 2) {
    log::info("sweeping with {} in flight", concurrency);
    points.push_back(load_json(profile_closed_loop(running, load, concurrency)));
  }
  return points;
}

Json operators_json(const Pipeline& pipeline, const Load& load) {
  log::info("timing the operators");
  Json listed = Json::array();
  for (const auto& [stage, kernel, share] : time_operators(pipeline, load.batch_inputs())) {
    if (listed.size() == kListedOperators) break;
    listed.push_back({{"stage", stage},
                      {"op", kernel.op},
                      {"name", kernel.name},
                      {"ms", 1000 * kernel.seconds},
                      {"share", share}});
  }
  return listed;
}

// Null if nothing would be gained.
Json lower_precision_json(const Pipeline& pipeline, const Load& load) {
  log::info("timing lower precisions");
  const std::optional<LoweringEstimate> estimate = estimate_lowering(pipeline, load.batch_inputs());
  return estimate ? Json{{"how", estimate->how}, {"gain", estimate->gain}, {"error", estimate->error}}
                  : Json();
}

// On the plan's own devices, each at its full rate.
Json compare(const Source& source, const Pipeline& planned, const Load& load) {
  std::vector<Device> used;
  for (const Stage& stage : planned.stages) {
    std::ranges::copy_if(stage.devices, std::back_inserter(used),
                         [&](const Device& device) { return std::ranges::count(used, device) == 0; });
  }
  const Device all(cpus_of(used));
  const bool whole = source.pipeline.stages.size() == 1;
  const std::size_t cores = all.cpus().size();
  const std::string of_what = whole ? " of the whole model" : " of each stage";
  Json rows = Json::array();
  const auto add = [&](const std::string& name, const Pipeline& pipeline) {
    log::info("comparing: {}", name);
    const Json figures = load_json(profile_closed_loop(*launch(pipeline, kLoadQueueLimit), load));
    rows.emplace_back(Json{{"name", name}}).update(figures);
  };
  const auto add_everywhere = [&](const std::string& name, const std::vector<Device>& devices) {
    Pipeline pipeline = source.pipeline;
    for (Stage& stage : pipeline.stages) stage.devices = devices;
    try {
      add(name, pipeline);
    } catch (const Error& error) {  // it may be for another device, or too large for one
      log::warning("leaving out {}: {}", name, error.what());
    }
  };
  add("the plan", planned);
  if (planned.has_remote_replica()) log::info("the other arrangements are on this host alone");
  if (const std::vector<Device> gpus = gpus_among(used); !gpus.empty())
    add_everywhere(count_of(gpus.size(), "replica") + of_what + " on " + format_devices(gpus), gpus);
  add_everywhere(count_of(cores, "replica") + of_what, single_cores({all}));
  add_everywhere((whole ? "one stage with " : "each stage with ") + count_of(cores, "thread"), {all});
  return rows;
}

std::string page_of(Json model, const Arguments& arguments, const History& history) {
  model.update({{"name", std::filesystem::path(arguments.source).lexically_normal().string()},
                {"timeline", timeline_json(history)}});
  return format_page({{"machine", read_topology().cpu_model}, {"models", Json::array({std::move(model)})}});
}

std::pair<Json, History> profile_requests(const Arguments& arguments, const ModelConfig& config,
                                          const Source& source, const Plan& plan) {
  std::unique_ptr<Batcher> running = deploy(config, plan).batcher;
  const SampleHints hints = config.partition.sample.or_stored(source.pipeline);
  const Sample sample = find_sample(plan.pipeline, hints, *running);
  const Load load = load_for(plan, sample, *running, arguments.seconds);
  Profile result = arguments.rate ? profile_open_loop(*running, load, *arguments.rate)
                                  : profile_closed_loop(*running, load, arguments.concurrency);
  Json json = profile_json(result);
  json.update({{"peak_memory_bytes", peak_memory_bytes()}, {"inputs", inputs_json(sample, hints)}});
  if (arguments.sweep || !arguments.html_file.empty()) json["sweep"] = sweep(*running, load);
  running.reset();
  double seconds_of_work = 0;
  for (const StageProfile& stage : result.stages) seconds_of_work += stage.service_ms.median / 1000;
  if (!plan.lowering && may_gain_from_lowering(plan.pipeline, seconds_of_work))
    json["lower_precision"] = lower_precision_json(plan.pipeline, load);
  if (arguments.list_operators) json["operators"] = operators_json(plan.pipeline, load);
  if (arguments.compare) json["compare"] = compare(source, plan.pipeline, load);
  return {std::move(json), std::move(result.history)};
}

std::pair<Json, History> profile_tokens(const Arguments& arguments, ModelConfig config, Plan plan) {
  constexpr std::size_t kDefaultSequences = 16;
  GenerationLoad load{arguments.concurrency > 0 ? arguments.concurrency : kDefaultSequences,
                      arguments.generation.prompt_tokens, duration_of(arguments.seconds)};
  config.max_batch = load.sequences;
  config.warms_up = true;
  if (plan.pipeline.language) plan.pipeline.language->text_files.clear();
  Json figures;
  Profile result = [&] {
    const Deployment deployment = deploy(config, plan);
    Generator& generator = deployment.language->generator;
    load.prompt_tokens = std::min(load.prompt_tokens,
                                  generator.context() - std::min<std::size_t>(generator.context() / 2, 16));
    log::info("generating for {:g} s in {}, after prompts of {} tokens", arguments.seconds,
              count_of(load.sequences, "sequence"), load.prompt_tokens);
    return profile_generation(generator, deployment.runner(), load, figures);
  }();
  Json json = profile_json(result);
  const Json prompts{
      {"name", kTokensInput}, {"shape", {load.sequences, load.prompt_tokens}}, {"made_up", true}};
  json.update({{"peak_memory_bytes", peak_memory_bytes()},
               {"inputs", Json::array({prompts})},
               {"generation", figures}});
  if (arguments.list_operators) {
    plan.pipeline.max_state_bytes.reset();  // on a step whose cache is plain tensors
    const Sample sample = find_sample(plan.pipeline, config.partition.sample, *launch(plan.pipeline));
    json["operators"] =
        operators_json(plan.pipeline, {arrange_inputs(plan.pipeline.signature, sample.inputs)});
  }
  return {std::move(json), std::move(result.history)};
}

}  // namespace

void profile_command(const Arguments& arguments) {
  require_within("--seconds", arguments.seconds, kMostSeconds);
  if (arguments.rate) require_within("--rate", *arguments.rate, kHighestRate);
  for (const std::string& file : {arguments.trace_file, arguments.html_file, arguments.costs_file})
    require_place_for(file);
  ModelConfig config = model_config(arguments);
  config.queue = kLoadQueueLimit;
  config.sequences.reset();  // every request then has the sample's state
  const OpenedModel model(config);
  const Source& source = model.source();
  if (source.pipeline.language && (arguments.rate || arguments.sweep || arguments.compare))
    fail(ErrorCode::kUsage, "--rate, --sweep and --compare are not for language models; vary --concurrency");
  const PlanCache no_folder("");
  const Plan plan = model.plan(&no_folder);
  log::info("{}", plan.reason);
  if (plan.forecast) log::info("{}", describe_forecast(*plan.forecast));

  if (plan.lowering) log::info("{}", describe_lowering(*plan.lowering));
  auto [json, history] = source.pipeline.language ? profile_tokens(arguments, config, plan)
                                                  : profile_requests(arguments, config, source, plan);
  json["plan"] = plan.reason;
  for (std::size_t i = 0; const Stage& stage : plan.pipeline.stages) {
    Json& entry = json["stages"][i++];
    entry["site"] = plan.pipeline.site_of(stage);
    if (stage.has_remote_replica()) continue;
    const Compute compute = compute_here(stage, stage.devices.front());
    entry.update({{"engine", engine_for(stage).name()},
                  {"precision", name_of(compute.arithmetic())},
                  {"flush_underflow", compute.flush_underflow}});
  }
  if (plan.lowering) json["lowering"] = lowering_json(*plan.lowering);
  if (plan.forecast) json["forecast"] = forecast_json(*plan.forecast);

  if (!arguments.trace_file.empty())
    save(arguments.trace_file, format_trace({{arguments.source, history}}, kMostRunsInTrace));
  if (!arguments.html_file.empty()) save(arguments.html_file, page_of(json, arguments, history));
  if (!arguments.costs_file.empty())
    save(arguments.costs_file, format_cost_file(measure_source(source, config.partition)));
  if (arguments.json) {
    print_json(json);
  } else {
    print_profile(json);
  }
}

}  // namespace sluice::cli
