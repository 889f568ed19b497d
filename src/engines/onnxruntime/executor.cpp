#include "engines/onnxruntime/executor.h"

#include <onnxruntime_session_options_config_keys.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "base/thread.h"
#include "engines/onnxruntime/allocator.h"
#include "engines/onnxruntime/session.h"
#include "engines/onnxruntime/values.h"
#include "engines/onnxruntime/worst_case.h"
#include "formats/onnx/types.h"
#include "platform/affinity.h"
#include "platform/division_guard.h"
#include "platform/machine.h"
#include "platform/underflow.h"

namespace sluice {
namespace {

// The weights of an optimised model, mapped once, for sessions that each have their own threads.
class SharedWeights {
 public:
  explicit SharedWeights(const OnnxModel& model) {
    const Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    for (const onnx::TensorProto& tensor : model.proto.graph().initializer()) {
      const auto range = external_range(tensor);
      if (!range) continue;
      const MappedFile& file = files_.try_emplace(range->file, range->file).first->second;
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the engine only reads weights.
      void* data = const_cast<char*>(file.text().data() + range->offset);
      values_.emplace_back(
          tensor.name(),
          Ort::Value::CreateTensor(host, data, range->length, tensor.dims().data(), tensor.dims_size(),
                                   static_cast<ONNXTensorElementDataType>(tensor.data_type())));
    }
  }

  Ort::Session open(const OnnxModel& model, Ort::SessionOptions& options) {
    for (const auto& [name, value] : values_) options.AddInitializer(name.c_str(), value);
    Ort::Session session = open_session(model, options, packed_);
    for (const auto& [path, file] : files_) file.drop_pages();  // those that were packed are not read again
    return session;
  }

 private:
  std::map<std::filesystem::path, MappedFile> files_;
  std::vector<std::pair<std::string, Ort::Value>> values_;
  Ort::PrepackedWeightsContainer packed_;
};

// Starts a session's intra-op threads, so that we can pin them and know that it worked.
class PinnedPool {
 public:
  // The stage thread takes the first CPU, as the caller of Run.
  void configure(Ort::SessionOptions& options, const std::vector<int>& cpus, bool spin,
                 std::atomic<bool>& trapped) {
    cpus_ = cpus;
    trapped_ = &trapped;
    options.SetIntraOpNumThreads(static_cast<int>(cpus.size()));
    options.AddConfigEntry(kOrtSessionOptionsConfigAllowIntraOpSpinning, spin ? "1" : "0");
    options.AddConfigEntry(kOrtSessionOptionsConfigForceSpinningStop, "1");
    options.SetCustomThreadCreationOptions(this);
    options.SetCustomCreateThreadFn([](void* pool, OrtThreadWorkerFn work, void* argument) {
      return reinterpret_cast<OrtCustomThreadHandle>(&static_cast<PinnedPool*>(pool)->start(work, argument));
    });
    options.SetCustomJoinThreadFn([](OrtCustomThreadHandle handle) {
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the handle is the pointer made above.
      const_cast<std::thread*>(reinterpret_cast<const std::thread*>(handle))->join();
    });
  }

  void pin() {
    for (std::size_t i = 0; i < threads_.size(); ++i) {
      name_thread(threads_[i].native_handle(), "intra-op");
      pin_thread(threads_[i].native_handle(), cpus_.at(i + 1));
    }
  }

 private:
  std::thread& start(OrtThreadWorkerFn work, void* argument) {
    return threads_.emplace_back([trapped = trapped_, work, argument] {
      const DivisionGuard guard(*trapped);
      work(argument);
    });
  }

  std::vector<int> cpus_;
  std::atomic<bool>* trapped_ = nullptr;
  std::deque<std::thread> threads_;
};

std::shared_ptr<OnnxSession> open_pinned(const OnnxModel& model, Ort::SessionOptions options,
                                         const std::vector<int>& cpus, const ExecutorRequest& request,
                                         const std::shared_ptr<SharedWeights>& weights) {
  struct Owner {
    std::shared_ptr<SharedWeights> weights;
    PinnedPool pool;
    OnnxSession opened;  // last, so that it goes first
  };
  const auto owner = std::make_shared<Owner>();
  owner->weights = weights;
  owner->opened.flushes_underflow = request.compute.flush_underflow;
  options.AddConfigEntry(kOrtSessionOptionsConfigUseEnvAllocators, "1");
  if (cpus.size() > 1)
    owner->pool.configure(options, cpus, !request.cores_shared, owner->opened.pool_trapped);
  // The option reaches only the pool. It may also change this thread, which the guard puts back.
  if (request.compute.flush_underflow) options.AddConfigEntry(kOrtSessionOptionsConfigSetDenormalAsZero, "1");
  const FlushUnderflow restores(request.compute.flush_underflow);
  owner->opened.session = weights ? weights->open(model, options) : open_session(model, options);
  owner->pool.pin();
  release_free_memory();
  return {owner, &owner->opened};
}

// The engine checks an output that it is given against the model's declaration, which may be stale.
bool is_declared_so(const Ort::Session& session, const std::string& output, const Shape& shape) {
  const std::vector<std::string> names = session.GetOutputNames();
  const Ort::TypeInfo type = session.GetOutputTypeInfo(std::ranges::find(names, output) - names.begin());
  return std::ranges::equal(type.GetTensorTypeAndShapeInfo().GetShape(), shape);
}

}  // namespace

std::shared_ptr<OnnxSession> open_pinned_session(const OnnxModel& model, Ort::SessionOptions options,
                                                 const std::vector<int>& cpus) {
  return open_pinned(model, std::move(options), cpus, {}, nullptr);
}

OnnxExecutor::OnnxExecutor(std::shared_ptr<OnnxSession> session, std::vector<std::string> inputs,
                           std::vector<std::string> outputs, bool keeps_values)
    : session_(std::move(session)), keeps_values_(keeps_values), fetched_(outputs.size()) {
  for (std::string& name : inputs) inputs_.push_back({std::move(name)});
  for (std::string& name : outputs) outputs_.push_back({std::move(name)});
  for (const Slot& output : outputs_) fetch_names_.push_back(output.name.c_str());
}

void OnnxExecutor::write_in_place(const std::map<std::size_t, std::size_t>& inputs_by_output) {
  for (const auto& [output, input] : inputs_by_output) outputs_.at(output).overwrites = input;
}

const OrtValue* OnnxExecutor::feed(Slot& slot, const Tensor& input) const {
  if (input.type() == DataType::kOpaque) return value_inside(input);
  if (!keeps_values_ || !is_numeric(input.type())) {
    slot.kept.clear();
    slot.value = borrow_as_value(input);
  } else if (slot.kept.present() && slot.kept.type() == input.type() && slot.kept.shape() == input.shape()) {
    std::ranges::copy(input.bytes(), slot.kept.bytes().begin());
  } else {
    slot.value = borrow_as_value(slot.kept = copy_of(input));
  }
  return slot.value;
}

void OnnxExecutor::run_session(const RunContext& context) {
  std::atomic<bool> trapped = false;
  const DivisionGuard guard(trapped);
  const FlushUnderflow flush(session_->flushes_underflow);
  RunMemory memory(context.max_bytes);
  run_options_.UnsetTerminate();
  const std::stop_callback on_stop(context.stop, [&] { run_options_.SetTerminate(); });
  const Ort::Status status(Ort::GetApi().Run(session_->session, run_options_, feed_names_.data(),
                                             feeds_.data(), feeds_.size(), fetch_names_.data(),
                                             fetch_names_.size(), fetched_.data()));
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].kept.present() && !outputs_[i].overwrites)
      outputs_[i].value = Ort::Value(fetched_[i]);  // ours, even after an error
  }
  const bool in_pool = session_->pool_trapped.load() && session_->pool_trapped.exchange(false);
  if (trapped.load() || in_pool) throw bad_division();
  if (!status.IsOK())
    throw memory.refusal().value_or(
        translate(Ort::Exception(status.GetErrorMessage(), status.GetErrorCode())));
  if (memory.peak() > working_bytes()) working_bytes_.store(memory.peak(), std::memory_order_relaxed);
}

Tensor OnnxExecutor::fetch(std::size_t output, std::span<const Tensor> inputs) {
  Slot& slot = outputs_[output];
  if (slot.overwrites) return inputs[*slot.overwrites];
  if (slot.kept.present()) return copy_of(slot.kept);
  Tensor made = adopt_value(std::move(slot.value), inputs);
  keeps_values_ = keeps_values_ && is_declared_so(session_->session, slot.name, made.shape());
  if (keeps_values_) slot.value = borrow_as_value(slot.kept = copy_of(made));
  return made;
}

void OnnxExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) {
  feed_names_.clear();
  feeds_.clear();
  try {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].present()) continue;
      feed_names_.push_back(inputs_[i].name.c_str());
      feeds_.push_back(feed(inputs_[i], inputs[i]));
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Slot& output = outputs_[i];
      fetched_[i] = output.kept.present() ? static_cast<OrtValue*>(output.value) : nullptr;
      if (output.overwrites) fetched_[i] = inputs_[*output.overwrites].value;
    }
    run_session(context);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = fetch(i, inputs);
    for (Slot& input : inputs_) {
      if (!input.kept.present()) input.value = Ort::Value(nullptr);  // it may hold a copy of strings
    }
  } catch (const Ort::Exception& exception) {
    throw translate(exception);
  }
}

std::vector<std::unique_ptr<Executor>> make_onnx_executors(const OnnxModel& model,
                                                           const ExecutorRequest& request) {
  // Replicas of one thread all call one session. Each wider replica needs a session for its own threads.
  const auto is_wide = [](const Device& device) { return device.cpus().size() > 1; };
  const bool several_sessions = request.devices.size() > 1 && std::ranges::any_of(request.devices, is_wide);
  if (several_sessions && !model.for_this_cpu)
    return make_onnx_executors(optimize_for_this_cpu(model), request);
  const auto weights = several_sessions ? std::make_shared<SharedWeights>(model) : nullptr;

  const Signature signature = signature_of(model.proto);
  std::vector<std::string> inputs;
  for (const std::size_t index : request.inputs) inputs.push_back(signature.inputs.at(index).name);

  const bool tiny = !request.devices.empty() && worst_case_time_of(model).has_value();
  std::shared_ptr<OnnxSession> narrow_session;
  std::vector<std::unique_ptr<Executor>> executors;
  for (const Device& device : request.devices) {
    const bool shares =
        !tiny && !is_wide(device);  // tiny replicas would spend their time on a session's locks
    std::shared_ptr<OnnxSession> session = shares ? narrow_session : nullptr;
    if (!session) {
      Ort::SessionOptions options = session_options(model.for_this_cpu ? ORT_DISABLE_ALL : ORT_ENABLE_ALL);
      // Looking one up takes longer than a tiny model's allocations, and one is kept for every set of shapes.
      if (tiny || request.shapes_vary) options.DisableMemPattern();
      session = open_pinned(model, std::move(options), device.cpus(), request, weights);
    }
    if (shares) narrow_session = session;
    auto executor =
        std::make_unique<OnnxExecutor>(std::move(session), inputs, names_of(signature.outputs), tiny);
    executor->write_in_place(request.in_place);
    executors.push_back(std::move(executor));
  }
  return executors;
}

}  // namespace sluice
