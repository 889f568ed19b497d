#include "engines/openvino/runtime.h"

#include <map>
#include <openvino/op/constant.hpp>
#include <openvino/runtime/core.hpp>

#include "engines/openvino/module/stream_threads.h"

namespace sluice::openvino {
namespace {

// For each of the caller's inputs, its place among the model's. OpenVINO drops those that nothing reads.
using InputPlaces = std::vector<std::optional<std::size_t>>;

ov::Core& core() {
  static auto* const made = new ov::Core;  // outlives all models
  return *made;
}

class OpenVinoRequest final : public Request {
 public:
  OpenVinoRequest(ov::CompiledModel& model, InputPlaces places, bool enters_stream,
                  std::function<void(std::size_t)> on_joining)
      : inputs_(model.inputs()),
        places_(std::move(places)),
        threads_(std::move(on_joining)),
        request_(model.create_infer_request()),
        first_output_(enters_stream ? 1 : 0),
        is_synchronous_(enters_stream && model.get_property(ov::inference_num_threads) > 1) {
    if (enters_stream) request_.set_input_tensor(inputs_.size() - 1, threads_.as_input());
  }

  void run(std::span<const View> inputs, std::span<View> outputs) override {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (const auto place = places_[i])
        request_.set_input_tensor(*place,
                                  {inputs_[*place].get_element_type(), inputs[i].dims, inputs[i].data});
    }
    if (is_synchronous_) {
      request_.infer();
    } else {  // on one thread, `infer` swallows errors and leaves the previous run's outputs
      request_.start_async();
      request_.wait();
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      ov::Tensor output = request_.get_output_tensor(first_output_ + i);
      outputs[i] = {output.data(), output.get_byte_size(), output.get_shape()};
    }
  }

  void cancel() override { request_.cancel(); }

 private:
  const std::vector<ov::Output<const ov::Node>> inputs_;
  const InputPlaces places_;
  StreamThreads threads_;
  ov::InferRequest request_;
  const std::size_t first_output_;
  const bool is_synchronous_;
};

class OpenVinoCompiled final : public Compiled {
 public:
  OpenVinoCompiled(ov::CompiledModel model, InputPlaces places, bool enters_stream)
      : model_(std::move(model)), places_(std::move(places)), enters_stream_(enters_stream) {}

  std::unique_ptr<Request> make_request(std::function<void(std::size_t)> on_joining) override {
    return std::make_unique<OpenVinoRequest>(model_, places_, enters_stream_, std::move(on_joining));
  }

 private:
  ov::CompiledModel model_;
  const InputPlaces places_;
  const bool enters_stream_;
};

std::uint64_t bytes_of(const ov::Output<ov::Node>& value) {
  if (ov::is_type<ov::op::v0::Constant>(value.get_node()) || value.get_partial_shape().is_dynamic()) return 0;
  return ov::shape_size(value.get_shape()) * value.get_element_type().size();
}

// Beyond what OpenVINO checks itself: it skips an axis that cannot be squeezed, and pools an empty tensor.
void require_plain_sizes(const ov::Node& node) {
  for (const ov::Output<const ov::Node>& output : node.outputs()) {
    const bool is_computed_with = std::ranges::any_of(output.get_target_inputs(), [](const auto& reader) {
      return !ov::is_type<ov::op::v0::Result>(reader.get_node());
    });
    if (!is_computed_with || ov::is_type<ov::op::v0::Constant>(&node) || !output.get_element_type().is_real())
      continue;
    if (output.get_partial_shape().is_dynamic() || ov::shape_size(output.get_shape()) == 0)
      throw std::runtime_error(node.get_friendly_name() + " is empty or has no fixed size");
  }
  if (std::string_view(node.get_type_name()) == "Squeeze" && node.get_input_size() == 2 &&
      node.get_input_shape(0).size() !=
          node.get_output_shape(0).size() + ov::shape_size(node.get_input_shape(1)))
    throw std::runtime_error(node.get_friendly_name() + " squeezes an axis that is longer than 1");
}

// The operator has the last input and the first output, which makes it run first.
std::shared_ptr<ov::Model> entering_stream(const ov::Model& model) {
  ov::ParameterVector inputs = model.get_parameters();
  ov::ResultVector outputs = model.get_results();
  inputs.push_back(std::make_shared<ov::op::v0::Parameter>(ov::element::u8, ov::Shape{sizeof(void*)}));
  outputs.insert(outputs.begin(),
                 std::make_shared<ov::op::v0::Result>(std::make_shared<EnterStream>(inputs.back())));
  return std::make_shared<ov::Model>(outputs, inputs);
}

class OpenVinoGraph final : public Graph {
 public:
  OpenVinoGraph(const std::string& file, const std::vector<std::string>& inputs)
      : model_(core().read_model(file)) {
    const std::vector<ov::Output<ov::Node>> own = model_->inputs();
    for (const std::string& name : inputs) {
      const auto found =
          std::ranges::find_if(own, [&](const auto& input) { return input.get_names().contains(name); });
      places_.push_back(found != own.end() ? std::optional<std::size_t>(found - own.begin()) : std::nullopt);
    }
    for (std::size_t place = 0; place < own.size(); ++place) {
      if (std::ranges::count(places_, place) != 1)
        throw std::runtime_error("it has lost the name of an input");
    }
  }

  std::shared_ptr<Compiled> compile(const CompileOptions& options,
                                    std::span<const Dims> sizes) const override {
    const bool has_threads = options.streams > 0;  // on a stage's cores
    const std::shared_ptr<ov::Model> model =
        has_threads ? entering_stream(*with_sizes(sizes)) : with_sizes(sizes);
    // Left to itself, it takes BF16 wherever the CPU has it, and quantises some products.
    ov::AnyMap settings{ov::hint::inference_precision(ov::element::Type(options.precision))};
    if (options.device == "CPU") settings.emplace(ov::hint::dynamic_quantization_group_size(0));
    if (options.streams > 0) {
      settings.insert(
          {ov::num_streams(static_cast<int>(options.streams)),
           ov::inference_num_threads(static_cast<int>(options.streams * options.threads_in_stream)),
           ov::hint::enable_cpu_pinning(false), ov::hint::enable_hyper_threading(true),
           ov::hint::scheduling_core_type(ov::hint::SchedulingCoreType::ANY_CORE)});
    }
    return std::make_shared<OpenVinoCompiled>(core().compile_model(model, options.device, settings), places_,
                                              has_threads);
  }

  std::uint64_t check_sizes(std::span<const Dims> sizes) const override {
    std::map<ov::Output<ov::Node>, std::size_t> readers;
    std::uint64_t held = 0;
    std::uint64_t most = 0;
    const std::shared_ptr<ov::Model> model = with_sizes(sizes);
    for (const std::shared_ptr<ov::Node>& node : model->get_ordered_ops()) {
      require_plain_sizes(*node);
      for (const ov::Output<ov::Node>& output : node->outputs()) {
        readers[output] = output.get_target_inputs().size();
        held += bytes_of(output);
      }
      most = std::max(most, held);
      for (const ov::Output<ov::Node>& input : node->input_values())
        held -= --readers[input] == 0 ? bytes_of(input) : 0;
    }
    return most;
  }

 private:
  // The copy shares the weights.
  std::shared_ptr<ov::Model> with_sizes(std::span<const Dims> sizes) const {
    std::shared_ptr<ov::Model> model = model_->clone();
    std::map<std::size_t, ov::PartialShape> shapes;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (const auto place = places_[i]) shapes[*place] = ov::Shape(sizes[i]);
    }
    if (!shapes.empty()) model->reshape(shapes);
    return model;
  }

  const std::shared_ptr<ov::Model> model_;
  InputPlaces places_;
};

class OpenVinoRuntime final : public Runtime {
 public:
  std::string version() const override {
    const std::string build = ov::get_openvino_version().buildNumber;
    return build.substr(0, build.find('-'));
  }

  std::vector<DeviceInfo> devices() const override {
    std::vector<DeviceInfo> all;
    for (const std::string& name : core().get_available_devices())
      all.push_back({name, core().get_property(name, ov::device::full_name)});
    return all;
  }

  std::vector<std::string> capabilities(const std::string& device) const override {
    return core().get_property(device, ov::device::capabilities);
  }

  std::unique_ptr<Graph> read(const std::string& file, std::vector<std::string> inputs) const override {
    return std::make_unique<OpenVinoGraph>(file, inputs);
  }
};

}  // namespace
}  // namespace sluice::openvino

const sluice::openvino::Runtime* sluice_openvino_runtime_1() {
  static const auto* const runtime = new sluice::openvino::OpenVinoRuntime;
  return runtime;
}
