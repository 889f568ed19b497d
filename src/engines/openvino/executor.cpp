#include "engines/openvino/executor.h"

#include <pthread.h>

#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "engines/onnxruntime/executor.h"
#include "engines/openvino/refusals.h"
#include "formats/onnx/types.h"
#include "platform/affinity.h"
#include "platform/machine.h"
#include "tensor/magnitude.h"

namespace sluice::openvino {
namespace {

constexpr float kLargestFloat = std::numeric_limits<float>::max();
constexpr std::size_t kMostKnownSizes = 1 << 14;

// A larger input could overflow on the way, and OpenVINO would hide the NaN that follows.
float largest_ordinary_input(Precision precision) {
  return precision == Precision::kFp16 ? 6e4F : 1e9F;
}

// What the replicas of one stage share. Thread-safe.
class SharedStage {
 public:
  // OpenVINO reads weights only from beside the model's file.
  SharedStage(const Runtime& runtime, const OnnxModel& model, ExecutorRequest request)
      : signature_(signature_of(model.proto)), request_(std::move(request)) {
    save_onnx_model(model, file(), folder_.path() / "weights");
    const GraphIndex index(model.proto.graph());
    std::vector<std::string> names;
    for (const std::size_t input : request_.inputs) {
      const TensorSpec& spec = signature_.inputs.at(input);
      limits_.push_back(is_mask(index, spec.name) ? kLargestFloat
                                                  : largest_ordinary_input(request_.compute.arithmetic()));
      names.push_back(spec.optional ? "" : spec.name);
    }
    graph_ = runtime.read(file(), names);
  }

  const Graph& graph() const { return *graph_; }
  const Signature& signature() const { return signature_; }
  const ExecutorRequest& request() const { return request_; }

  bool is_ordinary(std::size_t input, const Tensor& tensor) const {
    if (signature_.inputs[request_.inputs[input]].optional)
      return !tensor.present();  // its default is compiled in
    if (!tensor.present() || !is_numeric(tensor.type()) || tensor.size() == 0) return false;
    return tensor.type() != DataType::kFloat32 || !any_beyond(tensor.bytes(), limits_[input]);
  }

  // The memory that a run needs, or nothing if only ONNX Runtime may have inputs of these sizes. Finding that
  // out takes milliseconds, so it is remembered.
  std::optional<std::uint64_t> bytes_for(const std::vector<Dims>& sizes) {
    {
      const Lock lock(sizes_mutex_);
      if (const auto found = known_sizes_.find(sizes); found != known_sizes_.end()) return found->second;
    }
    std::optional<std::uint64_t> bytes;
    try {
      bytes = graph_->check_sizes(sizes);
    } catch (const std::exception& error) {
      log::debug("OpenVINO: {}", printable(error.what()));
    }
    const Lock lock(sizes_mutex_);
    if (known_sizes_.size() == kMostKnownSizes) known_sizes_.clear();
    return known_sizes_[sizes] = bytes;
  }

  // Only that replica may use it.
  Executor& reference_for(std::size_t replica) {
    const Lock lock(mutex_);
    if (references_.empty()) {
      ExecutorRequest plain{.inputs = request_.inputs, .devices = request_.devices, .cores_shared = true};
      std::ranges::replace_if(plain.devices, std::not_fn(&Device::is_cpu), Device({Device().cpus().front()}));
      Snapshot in_place;
      references_ = make_onnx_executors(load_onnx_model(file(), {}, in_place), plain);
    }
    return *references_.at(replica);
  }

 private:
  std::filesystem::path file() const { return folder_.path() / "model.onnx"; }

  const ScratchDir folder_;
  const Signature signature_;
  const ExecutorRequest request_;
  std::vector<float> limits_;  // by input
  std::unique_ptr<Graph> graph_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Executor>> references_ SLUICE_GUARDED_BY(mutex_);
  Mutex sizes_mutex_;
  std::map<std::vector<Dims>, std::optional<std::uint64_t>> known_sizes_ SLUICE_GUARDED_BY(sizes_mutex_);
};

// The compiled forms of a stage for replicas that are alike, which share each one's weights. Fixed sizes are
// up to a tenth faster, so the first size to run, which is the warm-up's, has a form of its own. Thread-safe.
class CompiledForms {
 public:
  CompiledForms(std::shared_ptr<SharedStage> stage, CompileOptions options)
      : stage_(std::move(stage)), options_(std::move(options)) {}

  // Null if OpenVINO cannot compile it.
  std::shared_ptr<Compiled> for_sizes(const std::vector<Dims>& sizes) {
    const Lock lock(mutex_);
    if (forms_.size() == forms_.count({})) return form(sizes);
    return form(forms_.contains(sizes) ? sizes : std::vector<Dims>());
  }

  void compile_for_any_size() {
    const Lock lock(mutex_);
    form({});
  }

 private:
  std::shared_ptr<Compiled> form(const std::vector<Dims>& sizes) SLUICE_REQUIRES(mutex_) {
    const auto [found, is_new] = forms_.try_emplace(sizes);
    try {
      if (is_new) found->second = stage_->graph().compile(options_, sizes);
    } catch (const std::exception& error) {
      log::warning("a stage runs in ONNX Runtime, since OpenVINO cannot compile it: {}",
                   printable(error.what()));
    }
    if (is_new) release_free_memory();
    return found->second;
  }

  const std::shared_ptr<SharedStage> stage_;
  const CompileOptions options_;
  Mutex mutex_;
  std::map<std::vector<Dims>, std::shared_ptr<Compiled>> forms_
      SLUICE_GUARDED_BY(mutex_);  // {} is for any size
};

// Such a thread may serve one replica after another.
void pin_joining_thread(const std::vector<int>& cpus, std::size_t number) {
  static thread_local int pinned_to = -1;
  const int cpu = cpus[number % cpus.size()];
  try {
    if (std::exchange(pinned_to, cpu) != cpu) pin_thread(pthread_self(), cpu);
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

class OpenVinoExecutor final : public Executor {
 public:
  OpenVinoExecutor(std::shared_ptr<SharedStage> stage, std::shared_ptr<CompiledForms> forms,
                   std::size_t replica)
      : stage_(std::move(stage)),
        forms_(std::move(forms)),
        replica_(replica),
        sizes_(stage_->request().inputs.size()),
        inputs_(sizes_.size()),
        outputs_(stage_->signature().outputs.size()) {}

  // Its errors are ONNX Runtime's too, since that gets whatever fails here.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) override {
    try {
      if (take(inputs) && fits(context.max_bytes) && compute(context) && give(outputs)) return;
    } catch (const std::exception& error) {
      if (context.stop.stop_requested()) fail(ErrorCode::kCancelled, "the run was stopped");
      log::debug("OpenVINO: {}", printable(error.what()));
    }
    log::debug("a request goes to ONNX Runtime");
    stage_->reference_for(replica_).run(inputs, outputs, context);
  }

  std::uint64_t working_bytes() const override { return working_bytes_.load(std::memory_order_relaxed); }

 private:
  bool take(std::span<const Tensor> inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = inputs[i];
      if (!stage_->is_ordinary(i, input)) return false;
      // A form for fixed sizes would accept any.
      if (input.present())
        check_input(stage_->signature().inputs[stage_->request().inputs[i]], input.type(), input.shape());
      sizes_[i].assign(input.shape().begin(), input.shape().end());
      inputs_[i].data = input.data().get();
      inputs_[i].dims = sizes_[i];
    }
    return true;
  }

  // OpenVINO has no limit on its memory.
  bool fits(std::uint64_t max_bytes) {
    const std::optional<std::uint64_t> bytes = stage_->bytes_for(sizes_);
    if (!bytes || *bytes > max_bytes) return false;
    working_bytes_.store(std::max(*bytes, working_bytes()), std::memory_order_relaxed);
    return true;
  }

  bool compute(const RunContext& context) {
    const std::shared_ptr<Compiled> compiled = forms_->for_sizes(sizes_);
    if (!compiled) return false;
    std::unique_ptr<Request>& request = requests_[compiled.get()];
    if (!request)
      request = compiled->make_request(
          std::bind_front(pin_joining_thread, stage_->request().devices[replica_].cpus()));
    const std::stop_callback on_stop(context.stop, [&] { request->cancel(); });
    request->run(inputs_, outputs_);
    return true;
  }

  bool give(std::span<Tensor> outputs) const {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const View& made = outputs_[i];
      const std::span bytes(static_cast<const std::byte*>(made.data), made.bytes);
      const DataType type = stage_->signature().outputs[i].type;
      outputs[i] = Tensor::allocate(type, {made.dims.begin(), made.dims.end()});
      if (outputs[i].byte_count() != bytes.size() ||
          (type == DataType::kFloat32 && any_beyond(bytes, kLargestFloat)))
        return false;
      std::ranges::copy(bytes, outputs[i].bytes().begin());
    }
    return true;
  }

  const std::shared_ptr<SharedStage> stage_;
  const std::shared_ptr<CompiledForms> forms_;
  const std::size_t replica_;
  std::map<const Compiled*, std::unique_ptr<Request>> requests_;
  std::vector<Dims> sizes_;
  std::vector<View> inputs_;
  std::vector<View> outputs_;
  std::atomic<std::uint64_t> working_bytes_ = 0;
};

// If only the batch can change, the warm-up runs a second size wherever there will be one.
bool has_more_than_a_dynamic_batch(const Signature& signature) {
  return std::ranges::any_of(signature.inputs, [](const TensorSpec& input) {
    return !input.dims || (!input.dims->empty() && std::any_of(input.dims->begin() + 1, input.dims->end(),
                                                               std::mem_fn(&Dim::dynamic)));
  });
}

}  // namespace

std::string device_name_of(const Device& device) {
  return device.is_cpu() ? "CPU" : device.openvino_name();
}

bool has_precision(const Runtime& runtime, const Device& device, Precision precision) {
  return std::ranges::count(runtime.capabilities(device_name_of(device)), name_of(precision), lower_case) > 0;
}

std::vector<std::unique_ptr<Executor>> make_executors(const Runtime& runtime, const OnnxModel& model,
                                                      const ExecutorRequest& request) {
  const auto stage = std::make_shared<SharedStage>(runtime, model, request);
  const auto kind_of = [](const Device& device) {
    return std::pair(device_name_of(device), device.cpus().size());
  };
  std::map<std::pair<std::string, std::size_t>, std::shared_ptr<CompiledForms>> by_kind;
  std::vector<std::unique_ptr<Executor>> executors;
  for (const Device& device : request.devices) {
    std::shared_ptr<CompiledForms>& forms = by_kind[kind_of(device)];
    if (!forms) {
      CompileOptions options{device_name_of(device), "f32"};
      if (const Precision wanted = request.compute.arithmetic();
          wanted != Precision::kFp32 && has_precision(runtime, device, wanted))
        options.precision = wanted == Precision::kBf16 ? "bf16" : "f16";
      if (device.is_cpu()) {
        options.streams = std::ranges::count(request.devices, kind_of(device), kind_of);
        options.threads_in_stream = device.cpus().size();
      }
      forms = std::make_shared<CompiledForms>(stage, options);
      if (has_more_than_a_dynamic_batch(stage->signature())) forms->compile_for_any_size();
    }
    executors.push_back(std::make_unique<OpenVinoExecutor>(stage, forms, executors.size()));
  }
  return executors;
}

}  // namespace sluice::openvino
