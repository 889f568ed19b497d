#include "triton/import.h"

#include <set>

#include "base/files.h"
#include "base/folder.h"
#include "base/text.h"
#include "base/yaml_writer.h"
#include "formats/onnx/reshape.h"
#include "server/servable.h"
#include "source/source.h"
#include "triton/instances.h"
#include "triton/tensors.h"

namespace sluice::triton {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kLongestDelayMicroseconds = 3'600'000'000;
constexpr std::size_t kDeepestEnsemble = 7;

// One version of a model, as Sluice opens it.
struct Version {
  fs::path source;
  Signature signature;
  std::map<std::string, fs::path> labels;  // by output
};

struct Converted {
  RepositoryModel model;
  std::map<std::uint64_t, Version> versions;
  std::vector<Device> devices;
  int max_batch = 0;  // 0 if its tensors have no batch axis
  std::uint64_t delay_microseconds = 0;
};

void add_labels(const RepositoryModel& model, Version& version) {
  for (const TensorConfig& output : model.config.output()) {
    if (output.label_filename().empty()) continue;
    if (output.data_type() == TYPE_STRING) continue;  // Triton ranks no strings either
    require_file(version.labels[output.name()] = model.folder / output.label_filename());
  }
}

// An ensemble is batched as a whole, so its steps have no queues.
void take_batching_of(const Converted& member, Converted& ensemble) {
  const Config& config = member.model.config;
  ensemble.delay_microseconds = std::max(ensemble.delay_microseconds, member.delay_microseconds);
  if (config.dynamic_batching().default_queue_policy().max_queue_size() > 0 ||
      (ensemble.max_batch == 0 && config.has_dynamic_batching()))
    ensemble.model.dropped.push_back("the own queue of its step " +
                                     quote(member.model.folder.filename().string()));
}

class Importer {
 public:
  Importer(const fs::path& repository, fs::path staged)
      : repository_(fs::canonical(repository)), staged_(std::move(staged)) {}

  // Throws if the model must be left out.
  const Converted& convert(const std::string& name) {
    if (const auto done = converted_.find(name); done != converted_.end()) return done->second;
    if (const auto refused = refusals_.find(name); refused != refusals_.end()) fail("{}", refused->second);
    check_model_name(name);
    if (!fs::is_directory(repository_ / name)) fail("the repository has no such model");
    if (open_.contains(name) || open_.size() > kDeepestEnsemble)
      fail("it is a step of itself, or ensembles are nested more than {} deep", kDeepestEnsemble);
    open_.insert(name);
    try {
      Converted converted{read_model(repository_ / name)};
      converted.devices = devices_for_instances(converted.model);
      converted.delay_microseconds =
          std::min(converted.model.config.dynamic_batching().max_queue_delay_microseconds(),
                   kLongestDelayMicroseconds);
      for (const auto& [number, file] : converted.model.versions) {
        const std::string stem = fmt::format("{}-{}", name, number);
        Version version = converted.model.is_ensemble() ? convert_ensemble(converted, stem)
                                                        : convert_onnx(converted, file, stem);
        check_servable(version.signature);
        add_labels(converted.model, version);
        converted.versions[number] = std::move(version);
      }
      open_.erase(name);
      return converted_[name] = std::move(converted);
    } catch (const std::exception& error) {
      open_.erase(name);
      fail("{}", refusals_[name] = error.what());
    }
  }

  Json daemon_entry(const Converted& converted) const {
    Json entry;
    const auto& [highest, newest] = *converted.versions.rbegin();
    if (converted.versions.size() == 1 && highest == 1) {
      entry["source"] = written(newest.source);
    } else {
      for (const auto& [number, version] : converted.versions)
        entry["versions"][std::to_string(number)] = written(version.source);
    }
    const auto is_a_model = [](const auto& version) {
      return extension_of(version.second.source) != ".yaml";
    };
    if (!converted.devices.empty() && std::ranges::all_of(converted.versions, is_a_model))
      entry.update({{"devices", device_names(converted.devices)}, {"stages", 1}});
    entry["batch_axis"] = converted.max_batch > 0;
    if (converted.max_batch > 1) entry["max_batch"] = converted.max_batch;
    if (converted.max_batch > 1 && converted.delay_microseconds > 0)
      entry["max_batch_delay"] = fmt::format("{}us", converted.delay_microseconds);
    if (const std::uint32_t queue =
            converted.model.config.dynamic_batching().default_queue_policy().max_queue_size())
      entry["queue"] = queue;
    for (const auto& [output, file] : newest.labels) entry["labels"][output] = written(file);
    return entry;
  }

 private:
  std::string written(const fs::path& file) const {
    return file.parent_path() == staged_ ? file.filename() : file;
  }

  // Opening what was written shows that its stages fit together.
  Version write_pipeline(const Json& pipeline, const std::string& stem) const {
    const fs::path file = staged_ / (stem + ".yaml");
    const std::string text = format_yaml(pipeline);
    try {
      Signature signature = open_source(file, {.text = text}).pipeline.signature;
      write_file(file, text);
      return {file, std::move(signature)};
    } catch (const Error& error) {
      std::string_view why = error.what();
      if (why.starts_with(file.string())) why.remove_prefix(why.find(": ", file.string().size()) + 2);
      fail("{}. Sluice needs every input read, and adds or drops no batch axis between steps", why);
    }
  }

  Json stage_of(const fs::path& model, const std::vector<Device>& devices) const {
    Json stage{{"model", written(model)}, {"inputs", Json::object()}};
    if (!devices.empty()) stage["device"] = device_names(devices);
    return stage;
  }

  // Adds a stage that gives `source` another shape, and returns the binding of its result.
  std::string add_reshape(Json& pipeline, const Converted& converted, const std::string& stem,
                          const TensorSpec& spec, const std::string& source,
                          const std::array<std::vector<std::int64_t>, 2>& shapes) const {
    const std::string name = fmt::format("reshape{}", pipeline["stages"].size());
    const fs::path file = staged_ / fmt::format("{}-{}.onnx", stem, name);
    with_context("the reshape of " + quote(spec.name),
                 [&] { write_reshape_model(file, spec.type, shapes[0], shapes[1]); });
    (pipeline["stages"][name] = stage_of(file, converted.devices))["inputs"]["x"] = source;
    return name + ".y";
  }

  // The model's own file will do, unless the configuration hides outputs, reshapes, or loads operators.
  Version convert_onnx(Converted& converted, const fs::path& file, const std::string& stem) const {
    SourceOptions options;
    for (const std::string& library : converted.model.config.model_operations().op_library_filename())
      options.operators.push_back(converted.model.folder / library);
    const Signature signature = open_source(file, options).pipeline.signature;
    const Config config = completed(converted.model.config, signature);
    const int max_batch = converted.max_batch = std::max(0, config.max_batch_size());
    for (const TensorConfig& input : config.input()) find_input(signature, input.name());

    Json pipeline{{"stages", Json::object()}, {"outputs", Json::object()}};
    Json stage = stage_of(file, converted.devices);
    if (!options.operators.empty()) stage["operators"] = options.operators;
    for (const TensorSpec& input : signature.inputs) {
      const TensorConfig* stated = config_of(config.input(), input.name);
      if (stated == nullptr && input.optional) continue;
      std::string source = "input." + input.name;
      if (stated != nullptr && stated->has_reshape())
        source = add_reshape(
            pipeline, converted, stem, input, source,
            {with_batch(stated->dims(), max_batch), with_batch(stated->reshape().shape(), max_batch)});
      stage["inputs"][input.name] = source;
    }
    pipeline["stages"]["model"] = stage;
    for (const TensorConfig& output : config.output()) {
      const auto index = index_of(signature.outputs, output.name());
      if (!index)
        fail("the model has no output {}; {}", quote(output.name()),
             suggest(output.name(), names_of(signature.outputs)));
      std::string source = "model." + output.name();
      if (output.has_reshape())
        source = add_reshape(
            pipeline, converted, stem, signature.outputs[*index], source,
            {with_batch(output.reshape().shape(), max_batch), with_batch(output.dims(), max_batch)});
      pipeline["outputs"][output.name()] = source;
    }
    const bool is_plain = pipeline["stages"].size() == 1 && options.operators.empty() &&
                          pipeline["outputs"].size() == signature.outputs.size();
    Version version = is_plain ? Version{file, signature} : write_pipeline(pipeline, stem);
    check_stated_tensors(config, version.signature, converted.model.dropped);
    return version;
  }

  std::pair<const Converted&, const Version&> member_of(const Ensemble::Step& step) {
    return with_context(
        "its step " + quote(step.model_name()), [&]() -> std::pair<const Converted&, const Version&> {
          const Converted& member = convert(step.model_name());
          const auto version = step.model_version() < 0 ? std::prev(member.versions.end())
                                                        : member.versions.find(step.model_version());
          if (version == member.versions.end())
            fail("version {} is not served; give -1 for the latest", step.model_version());
          return {member, version->second};
        });
  }

  Version convert_ensemble(Converted& converted, const std::string& stem) {
    const Config& config = converted.model.config;
    converted.max_batch = std::max(0, config.max_batch_size());
    std::map<std::string, std::string> bindings;  // by the ensemble's name for a tensor
    std::map<std::string, fs::path> labels;       // likewise
    Json pipeline{{"inputs", Json::array()}, {"stages", Json::object()}, {"outputs", Json::object()}};
    for (const TensorConfig& input : config.input()) {
      if (input.has_reshape())
        fail("its input {} has a reshape; move that to the step's own model", quote(input.name()));
      bindings[input.name()] = "input." + input.name();
      pipeline["inputs"].push_back(input.name());
    }
    std::vector<std::string> names;
    for (const Ensemble::Step& step : config.ensemble_scheduling().step()) {
      const auto [member, version] = member_of(step);
      std::string name = step.model_name().substr(0, 40);
      std::ranges::replace(name, '.', '_');
      if (pipeline["stages"].contains(name) || lower_case(name) == "input")
        name += fmt::format("_{}", names.size());
      pipeline["stages"][names.emplace_back(name)] = stage_of(version.source, member.devices);
      take_batching_of(member, converted);
      for (const auto& [output, tensor] : step.output_map()) {
        if (!bindings.emplace(tensor, fmt::format("{}.{}", name, output)).second)
          fail("its tensor {} is written twice", quote(tensor));
        if (version.labels.contains(output)) labels[tensor] = version.labels.at(output);
      }
    }
    const auto binding_of = [&](const std::string& tensor) {
      if (!bindings.contains(tensor)) fail("no step writes its tensor {}", quote(tensor));
      return bindings.at(tensor);
    };
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto& inputs = config.ensemble_scheduling().step(static_cast<int>(i)).input_map();
      for (const auto& [input, tensor] : std::map(inputs.begin(), inputs.end()))
        pipeline["stages"][names[i]]["inputs"][input] = binding_of(tensor);
    }
    for (const TensorConfig& output : config.output()) {
      if (output.has_reshape())
        fail("its output {} has a reshape; move that to the step's own model", quote(output.name()));
      pipeline["outputs"][output.name()] = binding_of(output.name());
    }
    Version version = write_pipeline(pipeline, stem);
    check_stated_tensors(config, version.signature, converted.model.dropped);
    std::erase_if(labels,
                  [&](const auto& each) { return config_of(config.output(), each.first) == nullptr; });
    version.labels = std::move(labels);
    return version;
  }

  const fs::path repository_;
  const fs::path staged_;
  std::map<std::string, Converted> converted_;
  std::map<std::string, std::string> refusals_;
  std::set<std::string> open_;
};

std::set<std::string> model_folders(const fs::path& repository) {
  if (!fs::is_directory(repository))
    fail("{} is not a folder; name a Triton model repository", repository.string());
  if (fs::exists(repository / "config.pbtxt"))
    fail("{} is one model; name the repository that holds it", repository.string());
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(repository)) {
    if (const std::string name = entry.path().filename(); entry.is_directory() && !name.starts_with('.'))
      names.insert(name);
  }
  if (names.empty()) fail("{} has no folder of a model; name a Triton model repository", repository.string());
  return names;
}

}  // namespace

std::vector<ImportedModel> import_repository(const fs::path& repository, const fs::path& folder) {
  struct NothingToWrite {};
  const std::set<std::string> names = model_folders(repository);
  if (fs::exists(folder) && !fs::is_empty(folder))
    fail("{} is not empty, and an import would discard any edits there; choose a new folder",
         folder.string());
  std::vector<ImportedModel> report;
  try {
    write_whole_folder(folder, [&](const fs::path& staged) {
      Importer importer(repository, fs::canonical(staged));
      Json models;
      for (const std::string& name : names) {
        ImportedModel& line = report.emplace_back(name);
        try {
          const Converted& converted = importer.convert(name);
          models[name] = importer.daemon_entry(converted);
          for (const auto& [number, version] : converted.versions) line.versions.push_back(number);
          for (const std::string& setting : converted.model.dropped) {
            if (std::ranges::count(line.dropped, setting) == 0) line.dropped.push_back(setting);
          }
        } catch (const Error& error) {
          line.refusal = error.what();
        }
      }
      if (models.empty()) throw NothingToWrite();
      write_file(staged / "sluice.yaml", format_yaml({{"models", models}}));
    });
  } catch (const NothingToWrite&) {
    return report;
  }
  return report;
}

}  // namespace sluice::triton
