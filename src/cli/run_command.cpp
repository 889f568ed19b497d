#include <algorithm>
#include <deque>
#include <future>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "deployment/deploy.h"
#include "deployment/language_model.h"
#include "profiler/crossings.h"
#include "tensor/npz.h"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kProgressPeriod{2};

// Each file is a request for its stage alone.
void dump_crossings(const Pipeline& pipeline, const std::vector<Tensor>& inputs, const fs::path& folder) {
  const std::map<Port, Tensor> crossings = capture_crossings(pipeline, inputs);
  for (const Stage& stage : pipeline.stages) {
    std::vector<NamedTensor> received;
    for (const auto& [input, source] : stage.bindings) {
      std::ranges::move(flatten({stage.model->signature().inputs[input].name, crossings.at(source)}),
                        std::back_inserter(received));
    }
    write_npz(folder / (stage.name + ".npz"), received);
  }
  log::info("wrote the inputs of {} to {}", count_of(pipeline.stages.size(), "stage"), folder.string());
}

void run_once(const Arguments& arguments, const ModelConfig& config, const Source& source) {
  const PartitionOptions& options = config.partition;
  const Signature signature = without_states(source.pipeline);
  std::vector<Tensor> inputs = arrange_inputs(signature, options.sample.tensors);  // before any long work
  if (!arguments.dump_dir.empty() && !source.pipeline.states.empty())
    fail(ErrorCode::kUsage, "--dump needs every tensor as an input; leave out the `state`");
  if (std::error_code error;
      !arguments.dump_dir.empty() && (fs::create_directories(arguments.dump_dir, error), error)) {
    fail("cannot make the folder {}: {}", arguments.dump_dir, error.message());
  }
  const Plan plan = OpenedModel(config, source).plan();
  if (const auto conflict = find_size_conflict(signature, inputs)) log::warning("{}", *conflict);
  if (!arguments.dump_dir.empty()) dump_crossings(plan.pipeline, inputs, arguments.dump_dir);
  const Deployment deployment = deploy(config, plan);
  const Answer answer = deployment.batcher->submit(std::move(inputs), {.id = "run", .starts = true}).get();
  if (answer.error) throw Error(*answer.error);
  const std::vector<NamedTensor> outputs = name_outputs(deployment.signature, answer.outputs);
  if (!arguments.output.empty()) write_npz(arguments.output, outputs);
  print_tensors("outputs", outputs, arguments.json);
}

std::vector<fs::path> list_requests(const fs::path& folder) {
  if (!fs::is_directory(folder)) fail("{} is not a folder", folder.string());
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const bool hidden = entry.path().filename().string().starts_with('.');  // such as macOS's "._x.npz"
    if (extension_of(entry) == ".npz" && !hidden) files.push_back(entry);
  }
  if (files.empty()) fail("{} has no .npz files", folder.string());
  std::ranges::sort(files);
  return files;
}

// Reads and writes files on this thread while the stages work. A bad file fails alone. For a model with
// state, the files are one sequence, which a bad one ends.
class FolderRun {
 public:
  FolderRun(Deployment deployment, fs::path destination)
      : deployment_(std::move(deployment)), destination_(std::move(destination)) {}

  // Returns the failures.
  Json run(const std::vector<fs::path>& files) && {
    auto next_report = Clock::now() + kProgressPeriod;
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (in_flight_.size() ==
          std::min(deployment_.runner().traits().credits, deployment_.batching.sequences ? 2 : SIZE_MAX))
        finish_oldest();
      attempt(files[i], [&] { submit(files[i], i == 0); });
      if (!failures_.empty()) deployment_.batcher->close_sequence({.id = "run"});
      if (const auto now = Clock::now(); now >= next_report) {
        log::info("{} of {} requests", i + 1, files.size());
        next_report = now + kProgressPeriod;
      }
    }
    while (!in_flight_.empty()) finish_oldest();
    return std::move(failures_);
  }

 private:
  struct Pending {
    fs::path file;
    std::future<Answer> answer;
  };

  void submit(const fs::path& file, bool is_first) {
    const std::vector<NamedTensor> tensors = read_npz(file);
    in_flight_.push_back(
        {file,
         deployment_.batcher->submit(
             with_context(file.string(), [&] { return arrange_inputs(deployment_.signature, tensors); }),
             {.id = "run", .starts = is_first, .is_streamed = true})});
  }

  void finish_oldest() {
    Pending& request = in_flight_.front();
    attempt(request.file, [&] {
      const Answer answer = request.answer.get();
      if (answer.error) fail("{}: {}", request.file.string(), answer.error->what());
      write_npz(destination_ / request.file.filename(), name_outputs(deployment_.signature, answer.outputs));
    });
    in_flight_.pop_front();
  }

  template <typename Step>
  void attempt(const fs::path& file, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      log::error("{}", error.what());
      failures_.push_back({{"file", file.string()}, {"error", error.what()}});
    }
  }

  Deployment deployment_;
  fs::path destination_;
  std::deque<Pending> in_flight_;
  Json failures_ = Json::array();
};

// The first request that suits the model, to measure with.
std::vector<NamedTensor> first_valid_request(const std::vector<fs::path>& files, const Signature& signature) {
  for (const fs::path& file : files) {
    try {
      std::vector<NamedTensor> tensors = read_npz(file);
      arrange_inputs(signature, tensors);
      return tensors;
    } catch (const Error& error) {
      log::debug("not measuring with {}: {}", file.string(), error.what());
    }
  }
  return {};
}

void run_folder(const Arguments& arguments, ModelConfig config, const Source& source) {
  PartitionOptions& options = config.partition;
  const std::vector<fs::path> files = list_requests(arguments.input_dir);
  fs::create_directories(arguments.output);
  if (fs::equivalent(arguments.input_dir, arguments.output)) {
    fail(ErrorCode::kUsage, "the results would overwrite the requests; give -o another folder");
  }
  if (options.asks_for_cuts() && options.sample.shapes.empty()) {
    options.sample.tensors = first_valid_request(files, without_states(source.pipeline));
  }
  const Json failures =
      FolderRun(deploy(config, OpenedModel(config, source).plan()), arguments.output).run(files);
  const std::size_t written = files.size() - failures.size();
  if (arguments.json) {
    print_json({{"requests", files.size()}, {"written", written}, {"failures", failures}});
  } else {
    fmt::println("wrote {} to {}", count_of(written, "result"), printable(arguments.output));
  }
  if (!failures.empty()) fail("{} of {} failed", failures.size(), count_of(files.size(), "request"));
}

}  // namespace

void run_command(const Arguments& arguments) {
  ModelConfig config = model_config(arguments);
  config.sequences = {.timeout = std::chrono::years(1)};
  const Source source = open_source(config.source, config.opening, Snapshot::Mode::kCopy);
  refuse_language_model(source);
  if (arguments.input_dir.empty()) {
    run_once(arguments, config, source);
  } else {
    run_folder(arguments, config, source);
  }
}

}  // namespace sluice::cli
