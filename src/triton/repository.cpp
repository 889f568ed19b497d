#include "triton/repository.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <set>

#include "base/files.h"
#include "base/location.h"
#include "base/text.h"

namespace sluice::triton {
namespace {

namespace fs = std::filesystem;
namespace protobuf = google::protobuf;

constexpr std::size_t kLargestConfig = std::size_t{1} << 20U;
constexpr int kDeepestConfig = 32;

// An unknown name might change an answer, unless it lies in a setting that is reported as a whole.
class FirstMistake final : public protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, protobuf::io::ColumnNumber /*column*/, absl::string_view message) override {
    if (!found) found = {line + 1, std::string(message)};
  }

  void RecordWarning(int line, protobuf::io::ColumnNumber column, absl::string_view message) override {
    const std::size_t name = message.find("no field named");
    if (name != absl::string_view::npos &&
        message.find(Other::descriptor()->full_name()) == absl::string_view::npos)
      RecordError(line, column, fmt::format("Sluice knows {}", message.substr(name)));
  }

  std::optional<std::pair<int, std::string>> found;
};

Config parse_config(const fs::path& file) {
  const MappedFile mapped(file);
  if (mapped.text().size() > kLargestConfig)
    fail("{} is larger than the limit of {}", file.string(), format_bytes(kLargestConfig));
  FirstMistake mistake;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&mistake);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kDeepestConfig);
  Config config;
  if (!parser.ParseFromString(decode_text(mapped.text()), &config) || mistake.found) {
    const auto [line, message] = mistake.found.value_or(std::pair(0, "it cannot be read"));
    fail_at({file, line}, "{}", printable(message));
  }
  return config;
}

void require_same_answers(const Config& config) {
  const std::string& kind = config.backend().empty() ? config.platform() : config.backend();
  if (kind == "python")
    fail("it is written for Triton's Python backend; make its `execute` the `__call__` of a Python stage");
  if (!kind.empty() && kind != "onnxruntime" && kind != "onnxruntime_onnx" && kind != "ensemble")
    fail("it is for {}; export it to ONNX", quote(kind));
  if ((kind == "ensemble") != config.has_ensemble_scheduling())
    fail("an ensemble needs both the platform 'ensemble' and ensemble_scheduling");
  const auto refuse_if = [](bool is_set, std::string_view setting) {
    if (is_set) fail("its {} would change its answers, and has no counterpart", setting);
  };
  refuse_if(config.has_sequence_batching(), "sequence_batching");
  refuse_if(config.model_transaction_policy().decoupled(), "decoupled transaction policy");
  refuse_if(!config.batch_input().empty(), "batch_input");
  refuse_if(!config.batch_output().empty(), "batch_output");
  for (const Other& agent : config.model_repository_agents().agents())
    refuse_if(agent.name() != "checksum", "repository agent " + quote(agent.name()));
  refuse_if(!config.cc_model_filenames().empty(), "cc_model_filenames");
  for (const auto* tensors : {&config.input(), &config.output()}) {
    for (const TensorConfig& tensor : *tensors) {
      refuse_if(tensor.allow_ragged_batch(), "allow_ragged_batch");
      refuse_if(tensor.is_shape_tensor(), "is_shape_tensor");
      refuse_if(tensor.is_non_linear_format_io(), "is_non_linear_format_io");
      refuse_if(tensor.has_reshape() && tensor.optional(), "reshape of an optional input");
    }
  }
  for (const Ensemble::Step& step : config.ensemble_scheduling().step())
    refuse_if(!step.model_namespace().empty(), "model_namespace");
}

// Lists every field that is set, but for those that are carried over.
void list_dropped(const protobuf::Message& message, const std::string& path,
                  const std::set<std::string_view>& carried, std::vector<std::string>& dropped) {
  std::vector<const protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const protobuf::FieldDescriptor* field : fields) {
    const std::string name = fmt::format("{}{}", path, field->name());
    if (!carried.contains(field->name()) && std::ranges::count(dropped, name) == 0) dropped.push_back(name);
  }
}

std::vector<std::string> dropped_from(const Config& config) {
  std::vector<std::string> dropped;
  list_dropped(config, "",
               {"name", "platform", "backend", "default_model_filename", "version_policy", "max_batch_size",
                "input", "output", "dynamic_batching", "instance_group", "ensemble_scheduling",
                "model_operations", "parameters", "model_transaction_policy"},
               dropped);
  if (!config.optimization().execution_accelerators().empty())
    *std::ranges::find(dropped, "optimization") +=
        ", with its execution_accelerators, so the model runs as it is written, and may round differently";
  for (const TensorConfig& input : config.input())
    list_dropped(input, "input.", {"name", "data_type", "dims", "reshape", "optional"}, dropped);
  list_dropped(config.dynamic_batching(), "dynamic_batching.",
               {"max_queue_delay_microseconds", "default_queue_policy"}, dropped);
  list_dropped(config.dynamic_batching().default_queue_policy(), "dynamic_batching.default_queue_policy.",
               {"max_queue_size"}, dropped);
  for (const Instances& group : config.instance_group())
    list_dropped(group, "instance_group.", {"kind", "count", "gpus", "name"}, dropped);
  list_dropped(config.ensemble_scheduling(), "ensemble_scheduling.", {"step"}, dropped);
  for (const auto& [key, value] : std::map(config.parameters().begin(), config.parameters().end()))
    dropped.push_back("the parameter " + quote(key));
  return dropped;
}

// Git keeps no empty folder, so an ensemble may have lost its only version's.
std::set<std::uint64_t> versions_in(const fs::path& folder, bool is_ensemble) {
  std::set<std::uint64_t> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const auto number = parse_number<std::uint64_t>(name);
    if (number && entry.is_directory() && std::to_string(*number) == name) found.insert(*number);
  }
  if (found.empty() && is_ensemble) found.insert(1);
  if (found.empty()) fail("it has no version: a folder such as {}", (folder / "1").string());
  return found;
}

std::set<std::uint64_t> chosen_by(const VersionPolicy& policy, std::set<std::uint64_t> versions) {
  if (policy.has_specific()) {
    const auto& wanted = policy.specific().versions();
    std::erase_if(versions, [&](std::uint64_t version) { return std::ranges::count(wanted, version) == 0; });
  } else if (!policy.has_all()) {
    while (versions.size() > (policy.has_latest() ? policy.latest().num_versions() : 1))
      versions.erase(versions.begin());
  }
  if (versions.empty()) fail("its version_policy chooses none of its versions");
  return versions;
}

fs::path onnx_file_in(const fs::path& version, const Config& config) {
  fs::path file =
      version / (config.default_model_filename().empty() ? "model.onnx" : config.default_model_filename());
  if (fs::is_directory(file)) file /= "model.onnx";
  for (const char* other : {"model.py", "model.pt", "model.plan", "model.savedmodel", "model.xml"}) {
    if (!fs::exists(file) && fs::exists(version / other))
      fail("it has a {}; export it to ONNX, or make it a Python stage", other);
  }
  require_file(file);
  return file;
}

}  // namespace

RepositoryModel read_model(const fs::path& folder) {
  RepositoryModel model{folder};
  if (const fs::path file = folder / "config.pbtxt"; fs::exists(file)) model.config = parse_config(file);
  const Config& config = model.config;
  if (!config.name().empty() && config.name() != folder.filename())
    fail("its config.pbtxt names it {}, and Triton needs the folder's name there", quote(config.name()));
  require_same_answers(config);
  model.dropped = dropped_from(config);
  if (fs::is_directory(folder / "configs"))
    model.dropped.emplace_back("the other configurations in configs/");
  for (const std::uint64_t version :
       chosen_by(config.version_policy(), versions_in(folder, model.is_ensemble())))
    model.versions[version] =
        model.is_ensemble() ? fs::path() : onnx_file_in(folder / std::to_string(version), config);
  for (const std::uint64_t version : config.version_policy().specific().versions()) {
    if (!model.versions.contains(version))
      model.dropped.push_back(fmt::format("version {}, which has no folder", version));
  }
  return model;
}

}  // namespace sluice::triton
