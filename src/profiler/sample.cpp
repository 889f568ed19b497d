#include "profiler/sample.h"

#include <array>
#include <random>
#include <ranges>

#include "base/text.h"
#include "engines/registry.h"
#include "pipeline/state.h"

namespace sluice {
namespace {

// Sizes for the dynamic dimensions after the first, which is taken for the batch.
struct Guess {
  std::int64_t image_side;
  std::int64_t length;
  bool all_ones;  // zeros break some models, as a divisor or a length
};
constexpr std::array<Guess, 5> kGuesses{
    {{224, 128, false}, {224, 128, true}, {32, 16, true}, {3, 3, true}, {1, 1, true}}};

constexpr std::size_t kMostGeneratedElements = std::size_t{1} << 31U;

// Integers are 0 or 1, which suits indices, masks and segment ids alike.
Tensor generate(DataType type, const Shape& shape, bool all_ones, std::mt19937& random) {
  if (element_count(shape) > kMostGeneratedElements) {
    fail("shape {} is too large to measure with", format_shape(shape));
  }
  Tensor tensor = Tensor::allocate(type, shape);
  if (type == DataType::kBytes) {
    for (std::string& text : tensor.elements<std::string>()) text = std::to_string(random() % 10);
    return tensor;
  }
  with_element_type(type, [&]<typename Element>() {
    std::uniform_real_distribution<float> unit;
    for (Element& element : tensor.elements<Element>()) {
      const float value = unit(random);
      const float flag = all_ones || tensor.size() == 1 || value < 0.75F ? 1 : 0;
      element = static_cast<Element>(is_floating(type) ? value : flag);
    }
  });
  return tensor;
}

// Height, width and channels, without a batch.
bool is_one_image(const std::vector<Dim>& dims) {
  if (dims.size() != 3 || !dims[0].dynamic() || !dims[1].dynamic() || dims[2].dynamic()) return false;
  const std::string first = lower_case(dims[0].symbol);
  const bool is_a_batch = first == "n" || first == "b" || first.find("batch") != std::string::npos;
  return !is_a_batch && (dims[2].size == 1 || dims[2].size == 3 || dims[2].size == 4);
}

Tensor example_from_stage(const Pipeline& pipeline, std::size_t input) {
  for (const Stage& stage : pipeline.stages) {
    for (const Binding& binding : stage.bindings) {
      if (binding.source == Port{.index = input}) return example_input(*stage.model, binding.input);
    }
  }
  return {};
}

bool is_cache(const TensorSpec& spec) {
  return present_of(spec.name) && spec.dims && spec.dims->size() == 4;
}

// An AOT archive takes shapes for its outputs too, and has them in its signature by now.
bool restates_output(const Signature& signature, const std::string& name, const Shape& shape) {
  const auto output = index_of(signature.outputs, name);
  if (!output || index_of(signature.inputs, name)) return false;
  const auto& dims = signature.outputs[*output].dims;
  return dims && std::ranges::equal(*dims, shape, {}, &Dim::size);
}

class SampleMaker {
 public:
  SampleMaker(const Pipeline& pipeline, const SampleHints& hints) : pipeline_(pipeline), hints_(hints) {
    for (const auto& [name, shape] : hints.shapes) {
      if (!restates_output(pipeline.signature, name, shape)) learn(name, std::nullopt, shape);
    }
    for (const auto& [name, tensor] : hints.tensors) learn(name, tensor.type(), tensor.shape());
  }

  std::vector<NamedTensor> make(const Guess& guess) const {
    std::mt19937 random(1);
    Symbols symbols = symbols_;
    std::vector<NamedTensor> tensors = hints_.tensors;
    std::vector<const TensorSpec*> states;
    for (std::size_t i = 0; i < pipeline_.signature.inputs.size(); ++i) {
      const TensorSpec& spec = pipeline_.signature.inputs[i];
      const auto hinted = hints_.shapes.find(spec.name);
      if (index_of(hints_.tensors, spec.name) || (spec.optional && hinted == hints_.shapes.end())) continue;
      if ((is_state(pipeline_, {.index = i}) || is_cache(spec)) && hinted == hints_.shapes.end()) {
        states.push_back(&spec);
        continue;
      }
      if (spec.type == DataType::kOpaque || (spec.trusted && !is_floating(spec.type))) {
        tensors.push_back({spec.name, example_from_stage(pipeline_, i)});
      } else {
        const Shape shape =
            hinted != hints_.shapes.end() ? hinted->second : guess_shape(spec, guess, symbols);
        const bool is_full =
            is_decoder() && spec.name == kMaskInput;  // attention kernels take its sum for a length
        tensors.push_back({spec.name, generate(spec.type, shape, guess.all_ones || is_full, random)});
      }
    }
    for (const TensorSpec* state : states)
      tensors.push_back({state->name, generate(state->type, first_shape(*state, symbols), false, random)});
    return tensors;
  }

 private:
  using Symbols = std::map<std::string, std::int64_t>;

  bool is_decoder() const { return std::ranges::any_of(pipeline_.signature.inputs, is_cache); }

  // A hint for one input also settles the dimensions that others share with it.
  void learn(const std::string& name, std::optional<DataType> type, const Shape& shape) {
    const TensorSpec& spec = pipeline_.signature.inputs[find_input(pipeline_.signature, name)];
    check_input(spec, type.value_or(spec.type), shape);
    if (!spec.dims) return;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      symbols_.emplace((*spec.dims)[axis].symbol, shape[axis]);
    }
  }

  // A cache is empty, as in a sequence's first request. That suits any mask that is as long as the new
  // tokens.
  static Shape first_shape(const TensorSpec& state, const Symbols& symbols) {
    Shape shape;
    for (const Dim& dim : state.dims.value_or(std::vector<Dim>())) {
      const auto known = dim.is_named() ? symbols.find(dim.symbol) : symbols.end();
      const std::int64_t unknown = shape.empty() ? 1 : 0;
      const std::int64_t size = known != symbols.end() ? known->second : unknown;
      shape.push_back(dim.dynamic() ? size : dim.size);
    }
    return shape;
  }

  static Shape guess_shape(const TensorSpec& spec, const Guess& guess, Symbols& symbols) {
    if (!spec.dims) return {1, guess.length};
    Shape shape;
    for (const Dim& dim : *spec.dims) {
      std::int64_t size = guess.length;
      if (spec.dims->size() == 4) {
        size = shape.size() == 1 ? std::min<std::int64_t>(3, guess.image_side) : guess.image_side;
      }
      if (shape.empty()) size = 1;
      if (is_one_image(*spec.dims)) size = guess.image_side;
      if (!dim.symbol.empty()) size = symbols.emplace(dim.symbol, size).first->second;
      shape.push_back(dim.dynamic() ? size : dim.size);
    }
    return shape;
  }

  const Pipeline& pipeline_;
  const SampleHints& hints_;
  Symbols symbols_;
};

// A language model spends its time on one token for each of several sequences.
SampleHints decoding_step(const Pipeline& pipeline) {
  const std::int64_t rows = language_of(pipeline).batches ? 8 : 1;
  const auto past = static_cast<std::int64_t>(std::min<std::size_t>(64, language_of(pipeline).context - 1));
  SampleHints hints;
  for (const TensorSpec& input : pipeline.signature.inputs) {
    const std::vector<Dim> dims = input.dims.value_or(std::vector<Dim>());
    if (input.name == kTokensInput || input.name == kPositionsInput) hints.shapes[input.name] = {rows, 1};
    if (input.name == kMaskInput) hints.shapes[input.name] = {rows, past + 1};
    if (is_cache(input)) hints.shapes[input.name] = {rows, dims[1].size, past, dims[3].size};
  }
  return hints;
}

}  // namespace

SampleHints SampleHints::or_stored(const Pipeline& pipeline) const {
  if (empty() && pipeline.language) return decoding_step(pipeline);
  if (!empty() || !pipeline.sample) return *this;
  SampleHints stored{.tensors = *pipeline.sample};
  // Its pipeline file may have been edited since.
  std::erase_if(stored.tensors, [&](const NamedTensor& each) {
    const auto input = index_of(pipeline.signature.inputs, each.name);
    return !input || !compatible(pipeline.signature.inputs[*input],
                                 fixed_spec("", each.tensor.type(), each.tensor.shape()));
  });
  return stored;
}

Sample find_sample(const Pipeline& pipeline, const SampleHints& hints, Batcher& running) {
  const SampleHints known = hints.or_stored(pipeline);
  const SampleMaker maker(pipeline, known);
  std::string first_failure;
  ErrorCode code = ErrorCode::kInvalid;
  for (const Guess& guess : kGuesses) {
    std::vector<NamedTensor> inputs = maker.make(guess);
    std::vector<Tensor> arranged = arrange_inputs(pipeline.signature, inputs);
    try {
      std::vector<Tensor> outputs = running.run(std::move(arranged));
      return {std::move(inputs), std::move(outputs)};
    } catch (const Error& error) {
      if (!hints.tensors.empty()) code = error.code();  // with made-up inputs, the user must give better
      if (first_failure.empty()) first_failure = fmt::format("{}: {}", describe_shapes(inputs), error.what());
    }
  }
  if (const auto outage = running.runner().outage()) fail(ErrorCode::kUnavailable, "{}", *outage);
  throw NoSample(
      code,
      "the model does not run on a sample; give a typical shape with --shape NAME=1x3x224x224, or real data "
      "with --input NAME=FILE.npy. With " +
          first_failure);
}

std::string describe_shapes(const std::vector<NamedTensor>& tensors) {
  std::string text;
  constexpr std::size_t kMostListed = 8;  // a decoder has two for each layer
  for (const auto& [name, tensor] : tensors | std::views::take(kMostListed)) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", printable(name), format_shape(tensor.shape()));
  }
  if (tensors.size() > kMostListed) text += fmt::format(" and {} more", tensors.size() - kMostListed);
  return text.empty() ? "no inputs" : text;
}

}  // namespace sluice
