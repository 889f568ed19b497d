#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <optional>
#include <stop_token>
#include <string_view>

#include "sluice/v1/tensor.h"

#pragma GCC visibility push(default)
namespace sluice::v1 {

struct TensorInfo {
  std::string name;
  DataType type = DataType::kFloat32;
  std::optional<Shape> shape;  // -1 for a dynamic dimension; absent for an unknown rank
  bool optional = false;       // an input with a default
};

struct StageInfo {
  std::string name;
  std::vector<std::string> devices;
  std::vector<TensorInfo> params;
};

// A stage, with the keys and meanings of a pipeline file.
struct StageDescription {
  std::string name;
  std::filesystem::path model{};  // an ONNX file, or a TVM library, tar or folder
  std::filesystem::path json{};   // for a TVM library that holds no graph
  std::filesystem::path params{};
  std::vector<std::string> devices{};           // a replica on each; none lets Sluice place it
  std::map<std::string, std::string> inputs{};  // each bound to "STAGE.OUTPUT" or "input.NAME"
  std::map<std::string, std::string> state{};   // each input, with the output that it is next time
};

struct PipelineDescription {
  std::vector<StageDescription> stages;
  std::vector<std::pair<std::string, std::string>> outputs;  // each a name and its binding, in order
};

// As on the command line.
struct Options {
  std::vector<std::string> devices{};
  std::optional<std::size_t> stages{};
  std::vector<std::string> cuts{};
  Tensors sample{};  // inputs to measure with; the others are generated
  std::size_t max_in_flight = 256;
  std::map<std::string, std::string> state{};  // of a single model
  std::size_t max_sequences = 1024;
  std::chrono::steady_clock::duration sequence_timeout = std::chrono::minutes(1);
  std::string engine{};
  std::string precision{};
  std::optional<double> tolerance{};
  std::filesystem::path samples{};
};

// For a pipeline with state. A sequence's requests run in the order in which they are submitted. One that has
// no inputs may end it.
struct Sequence {
  std::string id{};
  bool start = false;
  bool end = false;
};

// A request that passes its deadline or is asked to stop fails at once, and its run is stopped.
struct RequestOptions {
  std::optional<std::chrono::steady_clock::time_point> deadline{};
  std::stop_token stop{};
  Sequence sequence{};
};

// What a request ends with: its outputs, or an error.
struct Result {
  Tensors outputs;
  std::optional<Error> error;
};

enum class Format : std::uint8_t { kBundle, kTvm };

// A running pipeline. Any threads may call it at once. Destroying it waits for the requests in flight.
class Pipeline {
 public:
  // Opens anything that the command line takes as SOURCE.
  explicit Pipeline(const std::filesystem::path& source, const Options& options = {});
  explicit Pipeline(const PipelineDescription& description, const Options& options = {});

  // From the text of a pipeline file, in YAML or JSON. Its paths are relative to the working folder.
  static Pipeline from_text(std::string_view text, const Options& options = {});

  Pipeline(Pipeline&& other) noexcept;  // `other` may then only be destroyed or assigned to
  Pipeline& operator=(Pipeline&& other) noexcept;
  ~Pipeline();

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  std::vector<StageInfo> stages() const;

  // Waits only while `max_in_flight` requests are unanswered. Throws for inputs that do not fit; if a stage
  // fails, the future throws. A pipeline that takes only a few microseconds may run inside this call.
  std::future<Tensors> submit(const Tensors& inputs);
  std::future<Tensors> submit(const Tensors& inputs, const RequestOptions& options);
  Tensors run(const Tensors& inputs) { return submit(inputs).get(); }
  Tensors run(const Tensors& inputs, const RequestOptions& options) { return submit(inputs, options).get(); }

  // Unless this throws, it calls `done` once, on any thread, perhaps before it returns. That must not throw,
  // block or use the pipeline.
  void submit(const Tensors& inputs, const RequestOptions& options, std::function<void(Result)> done);

  // Replaces some weights of a stage, named by its name or a param group. A request runs wholly on the old
  // weights or wholly on the new, and on the new if it is submitted after this returns. On failure the old
  // ones stay.
  void set_params(const std::string& stage, const Tensors& params);

  // Replaces all of a stage's weights as set_params does, from whatever read_tensors reads. Names that the
  // stage lacks are ignored.
  void load_params(const std::string& stage, const std::filesystem::path& file);

  // With the weights that it has now. The folder appears whole or not at all.
  void export_to(const std::filesystem::path& folder, Format format = Format::kBundle) const;

 private:
  class State;
  explicit Pipeline(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace sluice::v1
#pragma GCC visibility pop
