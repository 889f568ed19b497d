// ONNX Runtime's CUDA provider, driven directly: bound tensors, pinned memory, and copies on streams of their
// own. It takes its orders as tools/sluice_kit/peers.py describes.

#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_run_options_config_keys.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "tools/bench/result.h"
#include "tools/kit/cuda_handles.h"

namespace kit {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

constexpr std::size_t kSlots = 3;  // one copies in, one computes and one copies out
constexpr std::size_t kWarmUpRuns = 2 * kSlots;

struct Streams {
  Stream upload = make_stream();
  Stream compute = make_stream();
  Stream download = make_stream();
};

// A file's tensor, in pinned memory and on the GPU.
struct Tensor {
  explicit Tensor(const Json& described)
      : file(described.at("file").get<std::string>()),
        bytes(std::filesystem::file_size(file)),
        host(pinned_memory(bytes)),
        device(device_memory(bytes)) {
    const Ort::MemoryInfo gpu("Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault);
    const std::vector<std::int64_t> shape = described.at("shape");
    const auto type = described.at("onnx_type").get<ONNXTensorElementDataType>();
    value = Ort::Value::CreateTensor(gpu, device.get(), bytes, shape.data(), shape.size(), type);
  }

  void read() const {
    if (!std::ifstream(file).read(static_cast<char*>(host.get()), static_cast<std::streamsize>(bytes)))
      throw std::runtime_error("cannot read " + file);
  }

  void write() const {
    if (!std::ofstream(file).write(static_cast<char*>(host.get()), static_cast<std::streamsize>(bytes)))
      throw std::runtime_error("cannot write " + file);
  }

  std::string file;
  std::size_t bytes;
  Memory host;
  Memory device;
  Ort::Value value{nullptr};
};

// The memory of one request in flight. Its addresses are fixed, so it can have a CUDA graph.
class Slot {
 public:
  Slot(Ort::Session& session, const Streams& streams, const Json& order, std::size_t graph_id)
      : session_(&session), streams_(&streams), binding_(session) {
    for (const auto& [name, described] : order.at("inputs").items()) {
      binding_.BindInput(name.c_str(), inputs_.emplace_back(described).value);
      inputs_.back().read();
    }
    for (const auto& [name, described] : order.at("outputs").items())
      binding_.BindOutput(name.c_str(), outputs_.emplace_back(described).value);
    options_.AddConfigEntry(kOrtRunOptionsConfigDisableSynchronizeExecutionProviders, "1");
    options_.AddConfigEntry(kOrtRunOptionsConfigCudaGraphAnnotation, std::to_string(graph_id).c_str());
    upload();
    compute();
    download();
    wait();
  }

  void upload() {
    for (const Tensor& input : inputs_) {
      check(cuMemcpyHtoDAsync(address_of(input.device.get()), input.host.get(), input.bytes,
                              streams_->upload.get()),
            "cuMemcpyHtoDAsync");
    }
    record(last_step_, streams_->upload);
  }

  void compute() {
    wait_for(last_step_, streams_->compute);
    session_->Run(options_, binding_);
    record(last_step_, streams_->compute);
  }

  void download() {
    wait_for(last_step_, streams_->download);
    for (const Tensor& output : outputs_) {
      check(cuMemcpyDtoHAsync(output.host.get(), address_of(output.device.get()), output.bytes,
                              streams_->download.get()),
            "cuMemcpyDtoHAsync");
    }
    record(last_step_, streams_->download);
  }

  void wait() const { synchronize(last_step_); }

  void write_answer() {
    download();
    wait();
    for (const Tensor& output : outputs_) output.write();
  }

 private:
  Ort::Session* session_;
  const Streams* streams_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Ort::IoBinding binding_;
  Ort::RunOptions options_;
  Event last_step_ = make_event();
};

// Runs a second, once the streams are full.
double measure(std::span<Slot> slots, double seconds, bool transfers) {
  std::size_t runs = 0;
  const auto run = [&] {
    Slot& current = slots[runs % slots.size()];
    Slot& next = slots[++runs % slots.size()];
    next.wait();
    if (transfers) next.upload();  // first, as the launches below can take the host as long as the GPU
    current.compute();
    if (transfers) current.download();
  };
  while (runs < kWarmUpRuns) run();
  const Clock::time_point began = Clock::now();
  std::chrono::duration<double> elapsed{};
  for (; elapsed.count() <= seconds; elapsed = Clock::now() - began) run();
  for (const Slot& slot : slots) slot.wait();
  return static_cast<double>(runs - kWarmUpRuns) / elapsed.count();
}

void load_onnxruntime(const char* library) {
  void* handle = dlopen(library, RTLD_NOW);
  void* entry = handle != nullptr ? dlsym(handle, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe): one thread
  Ort::InitApi(reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(ORT_API_VERSION));
}

Ort::SessionOptions session_options(const Json& provider_options, const Stream& stream) {
  Ort::CUDAProviderOptions cuda;
  cuda.Update(provider_options.get<std::unordered_map<std::string, std::string>>());
  cuda.UpdateWithValue("user_compute_stream", stream.get());
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);  // idle ones would spin
  options.AppendExecutionProvider_CUDA_V2(*cuda);
  return options;
}

int run_peer(int argc, char** argv) {
  if (argc != 4) throw std::runtime_error("usage: provider-peer LIBRARY MODEL PROVIDER_OPTIONS_AS_JSON");
  load_onnxruntime(argv[1]);
  enter_first_gpu();
  const Streams streams;
  const Ort::Env env(ORT_LOGGING_LEVEL_ERROR);
  Ort::Session session(env, argv[2], session_options(Json::parse(argv[3]), streams.compute));

  std::map<std::string, std::vector<Slot>> slots_by_inputs;
  std::size_t graphs = 0;
  for (std::string line; std::getline(std::cin, line);) {
    const Json order = Json::parse(line);
    std::vector<Slot>& slots = slots_by_inputs[order.at("inputs").dump()];
    while (slots.size() < kSlots) slots.emplace_back(session, streams, order, ++graphs);
    const double rate = measure(slots, order.at("seconds"), order.at("transfers"));
    slots.front().write_answer();
    bench::print_result(rate);
    std::cout.flush();
  }
  return 0;
}

}  // namespace
}  // namespace kit

int main(int argc, char** argv) {
  return bench::run_main(kit::run_peer, argc, argv);
}
