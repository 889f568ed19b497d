#include "engines/onnx/executor.h"

#include <onnxruntime_session_options_config_keys.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "core/division_guard.h"
#include "core/files.h"
#include "core/machine.h"
#include "core/text.h"
#include "core/thread.h"
#include "engines/onnx/session.h"
#include "engines/onnx/small_executor.h"
#include "engines/onnx/types.h"
#include "engines/onnx/underflow.h"
#include "engines/onnx/values.h"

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
    Ort::Session session = open_session(model.proto, options, packed_);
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
  // The scheduler's worker takes the first CPU, as the caller of Run.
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

std::uint64_t host_arena_statistic(const Ort::Session& session, const char* key) {
  return arena_statistic(session, Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault), key);
}

std::shared_ptr<OnnxSession> open_pinned(const OnnxModel& model, Ort::SessionOptions options,
                                         const std::vector<int>& cpus, bool spin,
                                         const std::shared_ptr<SharedWeights>& weights) {
  struct Owner {
    std::shared_ptr<SharedWeights> weights;
    PinnedPool pool;
    OnnxSession opened;  // last, so that it goes first
  };
  const auto owner = std::make_shared<Owner>();
  owner->weights = weights;
  // Intra-op threads set their own rounding, and a result must not depend on which thread made it.
  owner->opened.flushes_underflow = cpus.size() <= 1 && may_flush_underflow(model.proto.graph());
  if (cpus.size() > 1) owner->pool.configure(options, cpus, spin, owner->opened.pool_trapped);
  owner->opened.session = weights ? weights->open(model, options) : open_session(model.proto, options);
  owner->opened.bytes_at_rest = host_arena_statistic(owner->opened.session, "InUse");
  owner->pool.pin();
  release_free_memory();
  return {owner, &owner->opened};
}

// Without options, the engine would make its own for each run.
const Ort::RunOptions& default_run_options() {
  static const auto* const options = new Ort::RunOptions;
  return *options;
}

template <typename Run>
std::optional<Error> run_guarded(OnnxSession& session, const Run& run) {
  std::atomic<bool> trapped = false;
  const DivisionGuard guard(trapped);
  const UnderflowFlush flush(session.flushes_underflow);
  const Ort::Status status(run());
  const bool in_pool = session.pool_trapped.load() && session.pool_trapped.exchange(false);
  if (trapped.load() || in_pool) return bad_division();
  if (status.IsOK()) return std::nullopt;
  return translate(Ort::Exception(status.GetErrorMessage(), status.GetErrorCode()));
}

}  // namespace

std::optional<Error> OnnxSession::run(std::span<const char* const> feed_names,
                                      std::span<const OrtValue* const> feeds,
                                      std::span<const char* const> fetch_names,
                                      std::span<OrtValue*> fetched) {
  return run_guarded(*this, [&] {
    return Ort::GetApi().Run(session, default_run_options(), feed_names.data(), feeds.data(), feeds.size(),
                             fetch_names.data(), fetch_names.size(), fetched.data());
  });
}

std::optional<Error> OnnxSession::run(const Ort::IoBinding& binding) {
  return run_guarded(*this,
                     [&] { return Ort::GetApi().RunWithBinding(session, default_run_options(), binding); });
}

std::uint64_t OnnxSession::working_bytes() const {
  const std::uint64_t peak = host_arena_statistic(session, "MaxInUse");
  return peak - std::min(peak, bytes_at_rest);
}

std::shared_ptr<OnnxSession> open_pinned_session(const OnnxModel& model, Ort::SessionOptions options,
                                                 const std::vector<int>& cpus) {
  return open_pinned(model, std::move(options), cpus, true, nullptr);
}

OnnxExecutor::OnnxExecutor(std::shared_ptr<OnnxSession> session, std::vector<std::string> inputs,
                           std::vector<std::string> outputs)
    : session_(std::move(session)), input_names_(std::move(inputs)), output_names_(std::move(outputs)) {
  for (const std::string& name : output_names_) fetch_names_.push_back(name.c_str());
}

// The executors of one session share its arena.
std::uint64_t OnnxExecutor::working_bytes() const {
  return session_->working_bytes() / session_.use_count();
}

void OnnxExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  feed_names_.clear();
  feeds_.clear();
  borrowed_.clear();
  try {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].present()) continue;
      feed_names_.push_back(input_names_[i].c_str());
      feeds_.push_back(inputs[i].type() == DataType::kOpaque
                           ? value_inside(inputs[i])
                           : borrowed_.emplace_back(borrow_as_value(inputs[i])));
    }
    results_.clear();
    fetched_.assign(fetch_names_.size(), nullptr);  // fresh buffers: the last ones are still being read
    const std::optional<Error> error = session_->run(feed_names_, feeds_, fetch_names_, fetched_);
    for (OrtValue* value : fetched_) results_.emplace_back(value);
    if (error) throw Error(*error);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = adopt_value(std::move(results_[i]), inputs);
    borrowed_.clear();
  } catch (const Ort::Exception& exception) {
    throw translate(exception);
  }
}

std::vector<std::unique_ptr<Executor>> make_onnx_executors(const OnnxModel& model, bool optimized,
                                                           const ExecutorRequest& request) {
  // Replicas of one thread all call one session. Each wider replica needs a session for its own threads.
  const auto is_wide = [](const Device& device) { return device.cpus().size() > 1; };
  const bool several_sessions = request.devices.size() > 1 && std::ranges::any_of(request.devices, is_wide);
  if (several_sessions && !optimized) return make_onnx_executors(optimize_for_this_cpu(model), true, request);
  const auto weights = several_sessions ? std::make_shared<SharedWeights>(model) : nullptr;

  const Signature signature = signature_of(model.proto);
  std::vector<std::string> inputs;
  inputs.reserve(request.inputs.size());
  for (const std::size_t index : request.inputs) inputs.push_back(signature.inputs.at(index).name);

  const bool small = is_small_and_fixed(model);  // its replicas would spend their time on a session's locks
  const auto open = [&](const Device& device) {
    Ort::SessionOptions options = session_options(optimized ? ORT_DISABLE_ALL : ORT_ENABLE_ALL);
    if (small) options.DisableMemPattern();  // looking one up takes longer than its few allocations
    return open_pinned(model, std::move(options), device.cpus(), !request.cores_shared, weights);
  };
  std::shared_ptr<OnnxSession> narrow_session;
  std::vector<std::unique_ptr<Executor>> executors;
  for (const Device& device : request.devices) {
    if (small) {
      executors.push_back(make_small_executor(open(device), signature, request.inputs));
      continue;
    }
    if (!is_wide(device) && !narrow_session) narrow_session = open(device);
    executors.push_back(std::make_unique<OnnxExecutor>(is_wide(device) ? open(device) : narrow_session,
                                                       inputs, names_of(signature.outputs)));
  }
  return executors;
}

}  // namespace sluice
