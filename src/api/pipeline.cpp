#include "sluice/v1/pipeline.h"

#include "api/convert.h"
#include "base/log.h"
#include "base/text.h"
#include "deployment/deploy.h"
#include "deployment/destination.h"
#include "deployment/language_model.h"
#include "engines/registry.h"
#include "pipeline/resolve.h"
#include "platform/division_guard.h"
#include "source/weights.h"

namespace sluice::v1 {
namespace {

// A hand-off to a stage thread that is awake, and back. A caller may have much in flight, so a longer run is
// best left to the stage threads.
constexpr std::chrono::microseconds kInlineBudget{4};

std::vector<Device> parse_devices(const std::vector<std::string>& names) {
  std::vector<Device> devices;
  for (const std::string& name : names) devices.push_back(Device::parse(name));
  return devices;
}

Source source_of(const PipelineDescription& description, const Compute& compute) {
  const auto snapshot = std::make_shared<Snapshot>(Snapshot::Mode::kCopy);
  PipelineDraft draft{.where = {.file = "the pipeline"}};
  for (const StageDescription& described : description.stages) {
    PipelineDraft::Stage stage{.name = described.name, .where = {.file = "stage " + quote(described.name)}};
    with_context(stage.where.text(), [&] {
      if (described.model.empty()) fail("it needs a model");
      stage.devices = parse_devices(described.devices);
      stage.model = load_model({described.model, described.json, described.params}, *snapshot);
    });
    for (const auto& [input, source] : described.inputs)
      stage.bindings.push_back({input, source, stage.where});
    for (const auto& [input, output] : described.state) stage.state.push_back({input, output, stage.where});
    draft.stages.push_back(std::move(stage));
  }
  for (const auto& [name, source] : description.outputs) draft.outputs.push_back({name, source, draft.where});
  Source source{Source::Kind::kPipelineFile, "the description", resolve(draft), snapshot};
  set_compute(source, compute);
  return source;
}

ModelConfig config_of(const Options& options) {
  log::set_level(log::Level::kWarning);  // progress is for the command line
  survive_division_faults();
  if (options.max_in_flight == 0 || options.stages == 0U) fail("max_in_flight and stages must be at least 1");
  if (options.max_sequences == 0 || options.sequence_timeout <= Clock::duration())
    fail("max_sequences and sequence_timeout must be above 0");
  PartitionOptions partition{
      parse_devices(options.devices), options.stages, options.cuts, {.tensors = to_internal(options.sample)}};
  if (options.tolerance) partition.tolerance = parse_tolerance(fmt::format("{}", *options.tolerance));
  partition.samples = options.samples;
  Compute compute{options.engine};
  if (!options.precision.empty()) compute.precision = parse_precision(options.precision);
  return {.partition = std::move(partition),
          .opening = {.compute = compute, .state = options.state},
          .queue = options.max_in_flight,
          .inline_budget = kInlineBudget,
          .max_in_flight = options.max_in_flight,
          .sequences =
              SequenceLimits{options.max_sequences,
                             std::min<Clock::duration>(options.sequence_timeout, std::chrono::years(100))}};
}

// A first run is needed only to check a pipeline's own `batch`.
ModelConfig with_batching_of(const Source& source, ModelConfig config) {
  refuse_language_model(source);
  config.warms_up = source.pipeline.batch > 1;
  return config;
}

class LibraryRequest : public Request {
 public:
  const Signature* signature = nullptr;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;

 private:
  virtual void deliver(Result result) = 0;

  void answer(Answer answer, BatchRows /*batch*/) final {
    Result result;
    try {
      if (answer.error) throw sluice::Error(*answer.error);
      if (sequence.runs) result.outputs = to_public(*signature, std::exchange(answer.outputs, {}));
    } catch (const std::exception& error) {
      result.error = to_public(error);
    }
    deliver(std::move(result));
  }
};

struct PromisedRequest final : LibraryRequest {
  void deliver(Result result) override {
    if (result.error) return promise.set_exception(std::make_exception_ptr(std::move(*result.error)));
    promise.set_value(std::move(result.outputs));
  }

  std::promise<Tensors> promise;
};

struct CalledRequest final : LibraryRequest {
  void deliver(Result result) override { done(std::move(result)); }

  std::function<void(Result)> done;
};

}  // namespace

// New weights get a new deployment, and the old one finishes what it has. So no request sees both.
class Pipeline::State {
 public:
  State(const ModelConfig& config, const Source& source)
      : config_(with_batching_of(source, config)),
        plan_(OpenedModel(config_, source).plan()),
        signature_(without_states(plan_.pipeline)),
        current_(alive_.adopt(deploy(config_, plan_))) {
    source.snapshot->release();
  }

  const Signature& signature() const { return signature_; }

  sluice::Pipeline pipeline() const {
    const Lock lock(plan_mutex_);
    return plan_.pipeline;
  }

  void submit(std::shared_ptr<LibraryRequest> request, const Tensors& inputs, const RequestOptions& options) {
    const auto& [id, starts, ends] = options.sequence;
    std::shared_ptr<const Deployment> deployment = current();
    if (deployment->batching.sequences) {
      const bool runs =
          !ends || !inputs.empty() || std::ranges::all_of(signature_.inputs, &TensorSpec::optional);
      request->sequence = {.id = id, .starts = starts, .ends = ends, .runs = runs, .is_streamed = true};
    }
    if (request->sequence.runs) request->inputs = to_internal(signature_, inputs);
    request->signature = &signature_;
    request->deadline = options.deadline.value_or(kNever);
    if (!request->sequence.id.empty())
      deployment = route(request->sequence, deployment, alive_.with_sequences({}));
    if (options.stop.stop_possible()) {
      request->on_stop.emplace(options.stop, [deployment, weak = std::weak_ptr(request)] {
        // Copies, since the request's end is this callback's too.
        if (const auto [holder, own] = std::pair(deployment, weak.lock()); own) holder->batcher->cancel(*own);
      });
    }
    deployment->batcher->submit(std::move(request));
  }

  void replace(const std::string& stage, std::vector<NamedTensor> weights, Replace which) {
    const Lock lock(plan_mutex_);
    Plan changed{with_weights(plan_.pipeline, stage, std::move(weights), which)};
    std::shared_ptr<const Deployment> other = alive_.adopt(deploy(config_, changed));
    plan_ = std::move(changed);
    const Lock swapping(current_mutex_);
    current_.swap(other);
  }

 private:
  std::shared_ptr<const Deployment> current() {
    const Lock lock(current_mutex_);
    return current_;
  }

  const ModelConfig config_;
  mutable Mutex plan_mutex_;
  Plan plan_ SLUICE_GUARDED_BY(plan_mutex_);
  const Signature signature_;
  LiveDeployments alive_;  // it waits for their requests while the members above are alive
  SpinLock current_mutex_;
  std::shared_ptr<const Deployment> current_ SLUICE_GUARDED_BY(current_mutex_);
};

Pipeline::Pipeline(const std::filesystem::path& source, const Options& options)
    : state_(at_boundary([&] {
        const ModelConfig config = config_of(options);
        return std::make_unique<State>(config, open_source(source, config.opening, Snapshot::Mode::kCopy));
      })) {}

Pipeline::Pipeline(const PipelineDescription& description, const Options& options)
    : state_(at_boundary([&] {
        const ModelConfig config = config_of(options);
        return std::make_unique<State>(config, source_of(description, config.opening.compute));
      })) {}

Pipeline::Pipeline(std::unique_ptr<State> state) : state_(std::move(state)) {}

Pipeline Pipeline::from_text(std::string_view text, const Options& options) {
  return Pipeline(at_boundary([&] {
    const ModelConfig config = config_of(options);
    if (text.empty()) fail("the pipeline's text is empty");
    return std::make_unique<State>(
        config, open_source("the pipeline", {.state = options.state, .text = std::string(text)},
                            Snapshot::Mode::kCopy));
  }));
}

Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

std::vector<TensorInfo> Pipeline::inputs() const {
  return to_public(state_->signature().inputs);
}

std::vector<TensorInfo> Pipeline::outputs() const {
  return to_public(state_->signature().outputs);
}

std::vector<StageInfo> Pipeline::stages() const {
  std::vector<StageInfo> stages;
  for (const Stage& stage : state_->pipeline().stages)
    stages.push_back({.name = stage.name,
                      .devices = device_names(stage.devices),
                      .params = to_public(stage.model->weight_specs())});
  return stages;
}

std::future<Tensors> Pipeline::submit(const Tensors& inputs) {
  return submit(inputs, {});
}

std::future<Tensors> Pipeline::submit(const Tensors& inputs, const RequestOptions& options) {
  return at_boundary([&] {
    auto request = std::make_shared<PromisedRequest>();
    std::future<Tensors> future = request->promise.get_future();
    state_->submit(std::move(request), inputs, options);
    return future;
  });
}

void Pipeline::submit(const Tensors& inputs, const RequestOptions& options,
                      std::function<void(Result)> done) {
  at_boundary([&] {
    auto request = std::make_shared<CalledRequest>();
    request->done = std::move(done);
    state_->submit(std::move(request), inputs, options);
  });
}

void Pipeline::set_params(const std::string& stage, const Tensors& params) {
  at_boundary([&] { state_->replace(stage, to_internal(params), Replace::kSome); });
}

void Pipeline::load_params(const std::string& stage, const std::filesystem::path& file) {
  at_boundary([&] {
    std::vector<NamedTensor> weights = read_weights(file);
    with_context(file.string(), [&] { state_->replace(stage, std::move(weights), Replace::kAll); });
  });
}

void Pipeline::export_to(const std::filesystem::path& folder, Format format) const {
  at_boundary([&] {
    sluice::Pipeline pipeline = state_->pipeline();
    for (Stage& stage : pipeline.stages) {
      if (pipeline.is_inline) stage.devices.clear();  // nothing has placed it
    }
    Destination{folder, format == Format::kTvm ? Layout::kTvm : Layout::kBundle}.write(pipeline);
  });
}

}  // namespace sluice::v1
