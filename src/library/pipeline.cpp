#include "sluice/v1/pipeline.h"

#include "core/log.h"
#include "core/text.h"
#include "library/convert.h"
#include "partitioner/partition.h"
#include "pipeline/resolve.h"
#include "runtime/destination.h"
#include "runtime/launch.h"
#include "runtime/weights.h"

namespace sluice::v1 {
namespace {

// To a worker that is awake, and back. A caller may have much in flight, so a longer run is best left to the
// workers.
constexpr std::chrono::microseconds kCostOfAHandOff{4};

std::vector<Device> parse_devices(const std::vector<std::string>& names) {
  std::vector<Device> devices;
  for (const std::string& name : names) devices.push_back(Device::parse(name));
  return devices;
}

Source source_of(const PipelineDescription& description) {
  PipelineDraft draft{.where = {.file = "the pipeline"}};
  for (const StageDescription& described : description.stages) {
    PipelineDraft::Stage stage{.name = described.name, .where = {.file = "stage " + quote(described.name)}};
    with_context(stage.where.text(), [&] {
      if (described.model.empty()) fail("it needs a model");
      stage.devices = parse_devices(described.devices);
      stage.model = load_stage({described.model, described.json, described.params});
    });
    for (const auto& [input, source] : described.inputs)
      stage.bindings.push_back({input, source, stage.where});
    draft.stages.push_back(std::move(stage));
  }
  for (const auto& [name, source] : description.outputs) draft.outputs.push_back({name, source, draft.where});
  return {Source::Kind::kPipelineFile, "the description", resolve(draft)};
}

sluice::Pipeline arranged(const Source& source, const Options& options) {
  log::set_level(log::Level::kWarning);  // progress is for the command line
  if (options.max_in_flight == 0 || options.stages == 0U) fail("max_in_flight and stages must be at least 1");
  return arrange(source, {parse_devices(options.devices),
                          options.stages,
                          options.cuts,
                          {.tensors = to_internal(options.sample)}})
      .pipeline;
}

}  // namespace

// New weights get a new scheduler, and the old one finishes what it has. So no request sees both.
class Pipeline::State {
 public:
  State(const Source& source, const Options& options)
      : max_in_flight_(options.max_in_flight),
        pipeline_(arranged(source, options)),
        signature_(pipeline_.signature),
        scheduler_(launch(pipeline_, max_in_flight_)) {}

  const Signature& signature() const { return signature_; }

  sluice::Pipeline pipeline() const {
    const std::scoped_lock lock(pipeline_mutex_);
    return pipeline_;
  }

  std::future<Tensors> submit(const Tensors& inputs) {
    std::vector<sluice::Tensor> arranged_inputs = to_internal(signature_, inputs);
    auto promise = std::make_unique<std::promise<Tensors>>();
    std::future<Tensors> future = promise->get_future();
    take_room();
    const std::scoped_lock lock(scheduler_mutex_);
    // A plain pointer keeps the callback small enough to need no memory. It is called exactly once.
    const auto answered = [this, owned = promise.release()](const Answer& answer) {
      fulfil(std::unique_ptr<std::promise<Tensors>>(owned), answer);
    };
    scheduler_->submit(std::move(arranged_inputs), answered, nullptr, kCostOfAHandOff);
    return future;
  }

  void replace(const std::string& stage, std::vector<NamedTensor> weights, Replace which) {
    const std::scoped_lock lock(pipeline_mutex_);
    sluice::Pipeline changed = with_weights(pipeline_, stage, std::move(weights), which);
    std::unique_ptr<Scheduler> other = launch(changed, max_in_flight_);
    {
      const std::scoped_lock swapping(scheduler_mutex_);
      scheduler_.swap(other);
    }
    other->drain();
    pipeline_ = std::move(changed);
  }

 private:
  void fulfil(std::unique_ptr<std::promise<Tensors>> promise, const Answer& answer) {
    give_room();
    try {
      if (answer.error) throw Error(answer.error->what());
      promise->set_value(to_public(signature_, answer.outputs));
    } catch (const std::exception& error) {
      promise->set_exception(std::make_exception_ptr(Error(error.what())));
    }
  }

  void take_room() {
    std::unique_lock lock(room_mutex_);
    has_room_.wait(lock, [&] { return in_flight_ < max_in_flight_; });
    ++in_flight_;
  }

  void give_room() {
    const std::scoped_lock lock(room_mutex_);
    --in_flight_;
    has_room_.notify_one();
  }

  const std::size_t max_in_flight_;
  std::mutex room_mutex_;
  std::condition_variable has_room_;
  std::size_t in_flight_ = 0;

  mutable std::mutex pipeline_mutex_;
  sluice::Pipeline pipeline_;
  const Signature signature_;

  std::mutex scheduler_mutex_;            // held through a short run too, so that none outlasts its scheduler
  std::unique_ptr<Scheduler> scheduler_;  // last, so that it drains while the rest is alive
};

Pipeline::Pipeline(const std::filesystem::path& source, const Options& options)
    : state_(at_boundary([&] { return std::make_unique<State>(open_source(source), options); })) {}

Pipeline::Pipeline(const PipelineDescription& description, const Options& options)
    : state_(at_boundary([&] { return std::make_unique<State>(source_of(description), options); })) {}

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
  for (const Stage& stage : state_->pipeline().stages) {
    StageInfo& info =
        stages.emplace_back(StageInfo{.name = stage.name, .params = to_public(stage.model->weight_specs())});
    for (const Device& device : stage.devices) info.devices.push_back(device.name());
  }
  return stages;
}

std::future<Tensors> Pipeline::submit(const Tensors& inputs) {
  return at_boundary([&] { return state_->submit(inputs); });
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
    Destination{folder, format == Format::kTvm ? Layout::kTvm : Layout::kBundle}.write(state_->pipeline());
  });
}

}  // namespace sluice::v1
