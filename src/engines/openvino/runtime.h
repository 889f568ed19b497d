#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

// The seam between Sluice and the module that links OpenVINO. It needs the standard library alone. Calls
// throw std::exception, and any thread may make them unless a class says otherwise.
namespace sluice::openvino {

using Dims = std::vector<std::size_t>;

// A tensor of the type that the model declares. It owns nothing.
struct View {
  void* data = nullptr;
  std::size_t bytes = 0;
  Dims dims;
};

// Runs a compiled model. One thread at a time calls `run`, which waits for the run.
class Request {
 public:
  virtual ~Request() = default;
  // The outputs last until the next run.
  virtual void run(std::span<const View> inputs, std::span<View> outputs) = 0;
  virtual void cancel() = 0;
};

class Compiled {
 public:
  virtual ~Compiled() = default;
  // A thread of OpenVINO's that takes part in a run first calls `on_joining` with its number, from 0.
  virtual std::unique_ptr<Request> make_request(std::function<void(std::size_t)> on_joining) = 0;
};

struct CompileOptions {
  std::string device;       // as OpenVINO names it
  std::string precision;    // "f32", "bf16" or "f16"
  std::size_t streams = 0;  // so many requests run at once, on one copy of the weights; 0 leaves it open
  std::size_t threads_in_stream = 1;
};

class Graph {
 public:
  virtual ~Graph() = default;
  // For inputs of these sizes, or without any, for all that the model declares.
  virtual std::shared_ptr<Compiled> compile(const CompileOptions& options,
                                            std::span<const Dims> sizes) const = 0;
  // Throws unless every node takes these sizes, which a form for any size does not check. Gives about the
  // most that a run's tensors take at one time.
  virtual std::uint64_t check_sizes(std::span<const Dims> sizes) const = 0;
};

struct DeviceInfo {
  std::string name;  // "CPU", "GPU.1"
  std::string description;
};

// The module's one object, which lives as long as the process.
class Runtime {
 public:
  virtual ~Runtime() = default;
  virtual std::string version() const = 0;
  virtual std::vector<DeviceInfo> devices() const = 0;  // loads every plugin
  // Such as "FP32" and "BF16". Throws if there is no such device.
  virtual std::vector<std::string> capabilities(const std::string& device) const = 0;
  // Reads an ONNX file, which must stay. Inputs are passed in the order of `inputs`.
  virtual std::unique_ptr<Graph> read(const std::string& file, std::vector<std::string> inputs) const = 0;
};

}  // namespace sluice::openvino

// What the module exports. The number changes with this file.
extern "C" [[gnu::visibility("default")]] const sluice::openvino::Runtime* sluice_openvino_runtime_1();
