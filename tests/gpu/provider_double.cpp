// Named by $SLUICE_ONNXRUNTIME, this is the CPU build of ONNX Runtime with a CUDA provider on the double of
// CUDA. It shows what the real provider on the null GPU cannot: right answers from streams that run late, on
// several GPUs.
//
// As in the real one, a run only enqueues on the user's stream, and outputs come from an arena that reuses
// memory as soon as it is freed. INT64 and INT32 tensors, which are sizes in the tests, stay on the host.
// The arithmetic is the real CPU provider's.
#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>

#include <array>
#include <bit>
#include <cstring>

#include "tests/transport/double/machine.h"

namespace cuda_double {
namespace {

struct ProviderOptions {
  int device = 0;
  CUstream stream = nullptr;
};

void enter_device(int device) {
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, device);
  cuCtxSetCurrent(context);
  cuDevicePrimaryCtxRelease(device);
}

struct Arena : OrtAllocator {
  explicit Arena(const ProviderOptions& given)
      : OrtAllocator{ORT_API_VERSION},
        options(given),
        place("Cuda", OrtArenaAllocator, given.device, OrtMemTypeDefault) {
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const Arena*>(self)->place;
    };
    Alloc = [](OrtAllocator* self, std::size_t bytes) { return static_cast<Arena*>(self)->take(bytes); };
    Free = [](OrtAllocator* self, void* memory) {
      auto& arena = *static_cast<Arena*>(self);
      const std::scoped_lock lock(arena.mutex);
      if (memory != nullptr) arena.idle.emplace(arena.sizes.at(memory), memory);
    };
  }

  ~Arena() {
    if (idle.size() != sizes.size()) violation("a session is released before its outputs");
    enter_device(options.device);
    for (const auto& [memory, bytes] : sizes) cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
  }

  void* take(std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    if (const auto found = idle.lower_bound(bytes); found != idle.end()) return idle.extract(found).mapped();
    CUdeviceptr address = 0;
    if (cuMemAlloc(&address, bytes) != CUDA_SUCCESS) throw std::runtime_error("the arena is out of memory");
    return sizes.emplace(std::bit_cast<void*>(address), bytes).first->first;
  }

  ProviderOptions options;
  Ort::MemoryInfo place;
  std::mutex mutex;
  std::map<void*, std::size_t> sizes;
  std::multimap<std::size_t, void*> idle;
};

// A tensor of a run, by its place in the host's or the device's memory.
struct Operand {
  Operand(std::string tensor, Ort::ConstValue value)
      : name(std::move(tensor)),
        type(value.GetTensorTypeAndShapeInfo().GetElementType()),
        shape(value.GetTensorTypeAndShapeInfo().GetShape()),
        bytes(value.GetTensorSizeInBytes()),
        data(value.GetTensorRawData()) {
    if (value.GetTensorMemoryInfo().GetDeviceType() == OrtMemoryInfoDeviceType_GPU)
      device = value.GetTensorMemoryInfo().GetDeviceId();
  }

  std::string name;
  ONNXTensorElementDataType type;
  std::vector<std::int64_t> shape;
  std::size_t bytes;
  const void* data;
  std::optional<int> device;
};

struct Binding {
  std::vector<Operand> inputs;
  std::vector<std::string> output_names;
  std::vector<bool> outputs_on_device;
  std::vector<Operand> given_outputs;  // all of them, or none
  std::vector<Ort::Value> outputs;
};

struct Provider {
  std::mutex mutex;
  std::map<const OrtSessionOptions*, ProviderOptions> chosen;
  std::map<const OrtSession*, std::unique_ptr<Arena>> arenas;
  Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
};

Provider& provider() {
  static auto* state = new Provider;
  return *state;
}

Arena* arena_of(const OrtSession* session) {
  const std::scoped_lock lock(provider().mutex);
  const auto found = provider().arenas.find(session);
  return found != provider().arenas.end() ? found->second.get() : nullptr;
}

// Without `work`, the device's tensors count as zeros, which is enough to learn the shapes.
std::vector<Ort::Value> run_on_cpu(OrtSession* session, const std::vector<Operand>& inputs,
                                   const std::vector<std::string>& outputs, const Work* work) {
  std::vector<const char*> input_names;
  std::vector<const char*> output_names;
  std::vector<Ort::Value> values;
  for (const Operand& input : inputs) {
    input_names.push_back(input.name.c_str());
    values.push_back(Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), input.shape.data(),
                                              input.shape.size(), input.type));
    if (input.bytes == 0) continue;
    void* copy = std::memset(values.back().GetTensorMutableRawData(), 0, input.bytes);
    if (work != nullptr || !input.device)
      std::memcpy(copy, work != nullptr ? work->read(input.data, input.bytes, input.device) : input.data,
                  input.bytes);
  }
  for (const std::string& name : outputs) output_names.push_back(name.c_str());
  return Ort::UnownedSession(session).Run({}, input_names.data(), values.data(), values.size(),
                                          output_names.data(), output_names.size());
}

void run(OrtSession* session, Binding& binding) {
  Arena& arena = *arena_of(session);
  enter_device(arena.options.device);
  std::vector<Operand> outputs = binding.given_outputs;
  if (outputs.empty()) binding.outputs = run_on_cpu(session, binding.inputs, binding.output_names, nullptr);
  for (Ort::Value& value : binding.outputs) {
    if (const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
        binding.outputs_on_device[outputs.size()])
      value = Ort::Value::CreateTensor(&arena, info.GetShape().data(), info.GetDimensionsCount(),
                                       info.GetElementType());
    outputs.emplace_back(binding.output_names[outputs.size()], value.GetConst());
  }
  Machine& machine = Machine::get();
  const Lock lock(machine.mutex);
  if (machine.ordered_result("provider") != 0) throw Ort::Exception("a kernel failed", ORT_FAIL);
  machine.log(R"("call": "run", "device": )" + std::to_string(arena.options.device) + R"(, "stream": )" +
              std::to_string(stream_of(arena.options.stream).id));
  stream_of(arena.options.stream)
      .enqueue([session, inputs = binding.inputs, names = binding.output_names, outputs](const Work& work) {
        const std::vector<Ort::Value> results = run_on_cpu(session, inputs, names, &work);
        for (std::size_t i = 0; i < outputs.size(); ++i) {
          if (outputs[i].bytes > 0)
            std::memcpy(work.write(outputs[i].data, outputs[i].bytes, outputs[i].device),
                        results[i].GetTensorRawData(), outputs[i].bytes);
        }
      });
}

template <typename Body>
OrtStatus* status_of(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

ProviderOptions& own(OrtCUDAProviderOptionsV2* options) {
  return *reinterpret_cast<ProviderOptions*>(options);
}

Binding& own(const OrtIoBinding* binding) {
  return *reinterpret_cast<Binding*>(const_cast<OrtIoBinding*>(binding));  // NOLINT(*-const-cast)
}

void override_options(OrtApi& api) {
  api.GetAvailableProviders = [](char*** names, int* count) noexcept -> OrtStatus* {
    static std::array<std::array<char, 32>, 2> texts{{{"CUDAExecutionProvider"}, {"CPUExecutionProvider"}}};
    static std::array listed{texts[0].data(), texts[1].data()};
    *names = listed.data();
    *count = listed.size();
    return nullptr;
  };
  api.ReleaseAvailableProviders = [](char**, int) noexcept -> OrtStatus* { return nullptr; };
  api.CreateCUDAProviderOptions = [](OrtCUDAProviderOptionsV2** made) noexcept {
    return status_of([&] {
      *made = reinterpret_cast<OrtCUDAProviderOptionsV2*>(std::make_unique<ProviderOptions>().release());
    });
  };
  api.ReleaseCUDAProviderOptions = [](OrtCUDAProviderOptionsV2* options) noexcept { delete &own(options); };
  api.UpdateCUDAProviderOptions = [](OrtCUDAProviderOptionsV2* options, const char* const* keys,
                                     const char* const* values, std::size_t count) noexcept {
    return status_of([&] {
      for (std::size_t i = 0; i < count; ++i) {
        if (std::string_view(keys[i]) == "device_id") own(options).device = std::stoi(values[i]);
      }
    });
  };
  api.UpdateCUDAProviderOptionsWithValue = [](OrtCUDAProviderOptionsV2* options, const char* key,
                                              void* value) noexcept {
    return status_of([&] {
      own(options).stream =
          std::string(key) == "user_compute_stream" ? static_cast<CUstream>(value) : nullptr;
    });
  };
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = [](OrtSessionOptions* session,
                                                         const OrtCUDAProviderOptionsV2* options) noexcept {
    return status_of([&] {
      const auto& given = *reinterpret_cast<const ProviderOptions*>(options);
      if (stream_of(given.stream).device != given.device)
        violation("the provider has another device's stream");
      const std::scoped_lock lock(provider().mutex);
      provider().chosen[session] = given;
    });
  };
}

void override_sessions(OrtApi& api) {
  api.CreateSessionFromArray = [](const OrtEnv* env, const void* model, std::size_t size,
                                  const OrtSessionOptions* options, OrtSession** made) noexcept {
    return status_of([&] {
      Ort::ThrowOnError(Ort::GetApi().CreateSessionFromArray(env, model, size, options, made));
      const std::scoped_lock lock(provider().mutex);
      const auto chosen = provider().chosen.extract(options);
      if (!chosen) return;
      if (std::string_view(static_cast<const char*>(model), size).find("com.microsoft.nchwc") !=
          std::string_view::npos)
        violation("a model in the CPU's layout reaches a GPU");
      provider().arenas[*made] = std::make_unique<Arena>(chosen.mapped());
    });
  };
  api.ReleaseSession = [](OrtSession* session) noexcept {
    Ort::GetApi().ReleaseStatus(status_of([&] {
      std::unique_lock lock(provider().mutex);
      const auto arena = provider().arenas.extract(session);
      lock.unlock();
      Ort::GetApi().ReleaseSession(session);
    }));
  };
  api.CreateAllocator = [](const OrtSession* session, const OrtMemoryInfo* place,
                           OrtAllocator** made) noexcept {
    return status_of([&] {
      Ort::ThrowOnError(Ort::GetApi().CreateAllocator(
          session, arena_of(session) != nullptr ? provider().host : place, made));
    });
  };
  static constexpr auto kFill = [](const OrtSession* session, const OrtMemoryInfo** places, std::size_t count,
                                   bool inputs) {
    const Ort::ConstSession opened(session);
    for (std::size_t i = 0; i < count; ++i) {
      const Ort::TypeInfo type = inputs ? opened.GetInputTypeInfo(i) : opened.GetOutputTypeInfo(i);
      const ONNXTensorElementDataType element = type.GetTensorTypeAndShapeInfo().GetElementType();
      const bool is_shape =
          element == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 || element == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
      places[i] = is_shape ? provider().host : arena_of(session)->place;
    }
  };
  api.SessionGetMemoryInfoForInputs = [](const OrtSession* session, const OrtMemoryInfo** places,
                                         std::size_t count) noexcept {
    return status_of([&] { kFill(session, places, count, true); });
  };
  api.SessionGetMemoryInfoForOutputs = [](const OrtSession* session, const OrtMemoryInfo** places,
                                          std::size_t count) noexcept {
    return status_of([&] { kFill(session, places, count, false); });
  };
}

void override_bindings(OrtApi& api) {
  api.CreateIoBinding = [](OrtSession*, OrtIoBinding** made) noexcept {
    return status_of([&] { *made = reinterpret_cast<OrtIoBinding*>(std::make_unique<Binding>().release()); });
  };
  api.ReleaseIoBinding = [](OrtIoBinding* binding) noexcept { delete &own(binding); };
  api.BindInput = [](OrtIoBinding* binding, const char* name, const OrtValue* value) noexcept {
    return status_of([&] { own(binding).inputs.emplace_back(name, Ort::ConstValue(value)); });
  };
  api.BindOutputToDevice = [](OrtIoBinding* binding, const char* name, const OrtMemoryInfo* place) noexcept {
    return status_of([&] {
      own(binding).output_names.emplace_back(name);
      own(binding).outputs_on_device.push_back(Ort::ConstMemoryInfo(place).GetDeviceType() ==
                                               OrtMemoryInfoDeviceType_GPU);
    });
  };
  api.BindOutput = [](OrtIoBinding* binding, const char* name, const OrtValue* value) noexcept {
    return status_of([&] {
      own(binding).output_names.emplace_back(name);
      own(binding).given_outputs.emplace_back(name, Ort::ConstValue(value));
    });
  };
  api.ClearBoundInputs = [](OrtIoBinding* binding) noexcept { own(binding).inputs.clear(); };
  api.ClearBoundOutputs = [](OrtIoBinding* binding) noexcept {
    own(binding) = {std::move(own(binding).inputs)};
  };
  api.RunWithBinding = [](OrtSession* session, const OrtRunOptions*, const OrtIoBinding* binding) noexcept {
    return status_of([&] { run(session, own(binding)); });
  };
  api.GetBoundOutputValues = [](const OrtIoBinding* binding, OrtAllocator* allocator, OrtValue*** values,
                                std::size_t* count) noexcept -> OrtStatus* {
    *count = own(binding).outputs.size();
    *values = static_cast<OrtValue**>(allocator->Alloc(allocator, *count * sizeof(void*)));
    for (std::size_t i = 0; i < *count; ++i) (*values)[i] = own(binding).outputs[i].release();
    return nullptr;
  };
}

const OrtApiBase& real_base() {
  return *reinterpret_cast<decltype(&OrtGetApiBase)>(
      dlsym(dlopen(REAL_ONNXRUNTIME, RTLD_NOW), "OrtGetApiBase"))();
}

}  // namespace
}  // namespace cuda_double

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const OrtApiBase* OrtGetApiBase() noexcept {
  using namespace cuda_double;
  static const OrtApi overridden = [] {
    Ort::InitApi(real_base().GetApi(ORT_API_VERSION));
    OrtApi api = Ort::GetApi();
    override_options(api);
    override_sessions(api);
    override_bindings(api);
    return api;
  }();
  static const OrtApiBase base{[](std::uint32_t) noexcept { return &overridden; },
                               real_base().GetVersionString};
  return &base;
}
