#include "engines/onnxruntime/cuda/input_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/log.h"
#include "base/text.h"
#include "engines/onnxruntime/infer_types.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

std::int64_t integer_attribute(const onnx::NodeProto& node, std::string_view name) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->i() : 0;
}

bool is_one_of(const onnx::NodeProto& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op_type()) > 0;
}

// Which operand of the node its operand `operand` indexes, if any.
std::optional<int> indexed_operand(const onnx::NodeProto& node, int operand) {
  if (operand == 1 &&
      is_one_of(node, {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}))
    return 0;
  if (node.op_type() != "EmbedLayerNormalization") return std::nullopt;
  const std::map<int, int> table_of{{0, 2}, {1, 4}, {8, 3}};  // words, segments and positions
  const auto found = table_of.find(operand);
  return found != table_of.end() && found->second < node.input_size() ? std::optional(found->second)
                                                                      : std::nullopt;
}

// Converts as Cast does on x86, where a float that does not fit becomes the least integer.
template <typename Element>
std::int64_t cast_to_integer(Element element, bool narrowed) {
  if constexpr (std::is_integral_v<Element>) {
    return narrowed ? static_cast<std::int32_t>(+element) : static_cast<std::int64_t>(+element);
  } else {
    const double value = to_double(element);
    return std::abs(value) < 0x1p63 ? static_cast<std::int64_t>(value)
                                    : std::numeric_limits<std::int64_t>::min();
  }
}

}  // namespace

// Follows each input through the nodes that only move its values about.
class InputChecks::Finder {
 public:
  Finder(const OnnxModel& model, const std::vector<std::string>& inputs)
      : model_(model), index_(model.proto.graph()), signature_(signature_of(model.proto)), inputs_(inputs) {}

  std::vector<Check> find() && {
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      if (is_numeric(spec_at(input).type)) follow({input, inputs_[input]});
    }
    learn_shapes();
    std::vector<Check> checks;
    for (auto& [check, node, data] : uses_) {
      if (!check.is_divisor) check.extents = extents_of(*node, data);
      const auto is_known = [](const std::optional<Extent>& extent) { return extent.has_value(); };
      if (check.is_divisor || std::ranges::any_of(check.extents, is_known))
        checks.push_back(std::move(check));
    }
    return checks;
  }

 private:
  struct Use {
    Check check;
    const onnx::NodeProto* node;
    std::string data;  // the tensor that is indexed
  };

  const TensorSpec& spec_at(std::size_t input) const {
    return signature_.inputs[find_input(signature_, inputs_[input])];
  }

  void follow(const Check& start) {
    struct Step {
      std::string tensor;
      bool narrowed = false;
      bool reshaped = false;
      bool is_integer = false;

      auto operator<=>(const Step&) const = default;
    };
    std::set<Step> seen;
    for (std::vector<Step> pending{
             {.tensor = start.name, .is_integer = !is_floating(spec_at(start.input).type)}};
         !pending.empty();) {
      const Step step = std::move(pending.back());
      pending.pop_back();
      if (!seen.insert(step).second) continue;
      for (const int consumer : index_.consumers(step.tensor)) {
        const onnx::NodeProto& node = index_.graph().node(consumer);
        const std::int64_t cast = node.op_type() == "Cast" ? integer_attribute(node, "to") : 0;
        if (cast == onnx::TensorProto::INT64 || cast == onnx::TensorProto::INT32 ||
            node.op_type() == "Identity") {
          pending.push_back({node.output(0), step.narrowed || cast == onnx::TensorProto::INT32, step.reshaped,
                             step.is_integer || cast != 0});
        } else if (node.op_type() == "Concat" || (is_one_of(node, {"Expand", "Flatten", "Reshape", "Squeeze",
                                                                   "Tile", "Transpose", "Unsqueeze"}) &&
                                                  node.input(0) == step.tensor)) {
          pending.push_back({node.output(0), step.narrowed, true, step.is_integer});
        } else if (step.is_integer) {
          note_uses({start.input, start.name, node.op_type(), step.narrowed}, node, step.tensor,
                    step.reshaped);
        }
      }
    }
  }

  void note_uses(Check check, const onnx::NodeProto& node, const std::string& tensor, bool reshaped) {
    check.is_divisor = is_one_of(node, {"Div", "Mod"});
    check.is_tuples = node.op_type().ends_with("ND");
    check.counts_from_end = node.op_type() != "EmbedLayerNormalization";
    if (check.is_tuples && reshaped) return;  // which value indexes which axis is no longer known
    for (int operand = 0; operand < node.input_size(); ++operand) {
      if (node.input(operand) != tensor) continue;
      if (check.is_divisor && operand == 1) uses_.push_back({check, &node});
      if (const auto data = indexed_operand(node, operand))
        uses_.push_back({check, &node, node.input(*data)});
    }
  }

  void learn_shapes() {
    for (const onnx::TensorProto& weight : index_.graph().initializer())
      dims_[weight.name()] = fixed_spec({}, {}, {weight.dims().begin(), weight.dims().end()}).dims;
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      if (!spec_at(input).optional) dims_[inputs_[input]] = spec_at(input).dims;
    }
    std::vector<std::string> computed;
    for (const Use& use : uses_) {
      if (index_.producer(use.data) != GraphIndex::kNoNode) computed.push_back(use.data);
    }
    try {
      for (const auto& [name, type] : infer_types(model_, computed)) {
        onnx::ValueInfoProto value;
        *value.mutable_type() = type;
        dims_[name] = spec_of(value).dims;
      }
    } catch (const Error& error) {  // the model has operators that only the GPU can run
      log::debug("not checking indices into computed tensors: {}", error.what());
    }
  }

  // Exporters reuse symbols carelessly, so a symbol counts only if one input's axis alone has it.
  std::optional<Extent> extent_of(const std::string& data, const Dim& dim, std::size_t axis) const {
    if (const auto own = std::ranges::find(inputs_, data); own != inputs_.end())
      return Extent{dim.size, std::pair(static_cast<std::size_t>(own - inputs_.begin()), axis)};
    if (!dim.dynamic()) return Extent{dim.size};
    std::vector<Extent> sharers;
    for (std::size_t input = 0; input < inputs_.size() && !dim.symbol.empty(); ++input) {
      const std::vector<Dim> dims = spec_at(input).dims.value_or(std::vector<Dim>());
      for (std::size_t i = 0; i < dims.size(); ++i) {
        if (dims[i].symbol == dim.symbol) sharers.push_back({dim.size, std::pair(input, i)});
      }
    }
    return sharers.size() == 1 ? std::optional(sharers.front()) : std::nullopt;
  }

  std::vector<std::optional<Extent>> extents_of(const onnx::NodeProto& node, const std::string& data) {
    const std::vector<Dim> dims = dims_[data].value_or(std::vector<Dim>());
    const bool is_tuples = node.op_type().ends_with("ND");
    std::int64_t first = integer_attribute(node, is_tuples ? "batch_dims" : "axis");
    if (first < 0) first += std::ssize(dims);
    std::vector<std::optional<Extent>> extents;
    for (std::int64_t axis = first; axis >= 0 && axis < std::ssize(dims) && (is_tuples || axis == first);
         ++axis)
      extents.push_back(extent_of(data, dims[axis], axis));
    return extents;
  }

  const OnnxModel& model_;
  const GraphIndex index_;
  const Signature signature_;
  const std::vector<std::string>& inputs_;
  std::vector<Use> uses_;
  std::map<std::string, std::optional<std::vector<Dim>>> dims_;
};

InputChecks::InputChecks(const OnnxModel& model, const std::vector<std::string>& inputs)
    : checks_(Finder(model, inputs).find()) {}

bool InputChecks::reads(std::size_t input) const {
  return std::ranges::count(checks_, input, &Check::input) > 0;
}

void InputChecks::require_valid(std::span<const Tensor> inputs) const {
  for (const Check& check : checks_) {
    if (inputs[check.input].present()) check.run(inputs);
  }
}

std::int64_t InputChecks::Check::size_at(std::size_t position, std::span<const Tensor> inputs) const {
  const std::optional<Extent> extent = position < extents.size() ? extents[position] : std::nullopt;
  if (!extent) return Dim::kDynamic;
  if (!extent->input_axis) return extent->size;
  const auto [source, axis] = *extent->input_axis;
  return axis < inputs[source].shape().size() ? inputs[source].shape()[axis] : extent->size;
}

void InputChecks::Check::require_valid(std::int64_t value, std::int64_t size) const {
  if (is_divisor && value == 0)
    fail("an integer division by zero: input {} has a 0, and {} divides by it", quote(name), op);
  const std::int64_t least = counts_from_end ? -size : 0;
  if (size >= 0 && (value < least || value >= size))
    fail("input {} has the index {}, where {} takes {} to {}", quote(name), value, op, least, size - 1);
}

void InputChecks::Check::run(std::span<const Tensor> inputs) const {
  const Tensor& tensor = inputs[input];
  const std::size_t period = is_tuples && !tensor.shape().empty() ? tensor.shape().back() : 1;
  with_element_type(tensor.type(), [&]<typename Element>() {
    for (std::size_t position = 0; position < std::min(period, tensor.size()); ++position) {
      const std::int64_t size = size_at(position, inputs);
      for (std::size_t i = position; i < tensor.size(); i += period)
        require_valid(cast_to_integer(tensor.elements<Element>()[i], narrowed), size);
    }
  });
}

}  // namespace sluice
