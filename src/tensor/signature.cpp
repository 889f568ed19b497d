#include "tensor/signature.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "platform/pages.h"

namespace sluice {

bool Dim::is_named() const {
  constexpr std::array<std::string_view, 8> kAnySize{"",     "?",    "*",       "-1",
                                                     "None", "none", "dynamic", "unknown"};
  return std::ranges::find(kAnySize, symbol) == kAnySize.end();
}

TensorSpec fixed_spec(std::string name, DataType type, const Shape& shape) {
  std::vector<Dim> dims;
  for (const std::int64_t size : shape) dims.push_back({size});
  return {std::move(name), type, std::move(dims)};
}

Tensor example_of(const TensorSpec& spec) {
  Shape shape;
  for (const Dim& dim : spec.dims.value_or(std::vector<Dim>())) shape.push_back(dim.dynamic() ? 1 : dim.size);
  Tensor example;
  with_element_type(spec.type, [&]<typename Element>() {
    example = {spec.type, shape, allocate_pages(element_count(shape) * sizeof(Element))};
    if constexpr (std::is_integral_v<Element>) std::ranges::fill(example.elements<Element>(), 1);
  });
  return example;
}

std::string output_name(std::size_t index) {
  return fmt::format("output_{}", index);
}

std::string describe(const TensorSpec& spec) {
  if (spec.type == DataType::kOpaque) return std::string(name_of(spec.type));
  if (!spec.dims) return fmt::format("{} of any shape", name_of(spec.type));
  std::vector<std::string> dims;
  for (const Dim& dim : *spec.dims) {
    if (dim.dynamic()) {
      dims.push_back(dim.symbol.empty() ? "?" : printable(dim.symbol));
    } else {
      dims.push_back(std::to_string(dim.size));
    }
  }
  return fmt::format("{} [{}]", name_of(spec.type), fmt::join(dims, ", "));
}

bool compatible(const TensorSpec& first, const TensorSpec& second) {
  if (first.type != second.type) return false;
  if (!first.dims || !second.dims) return true;
  return std::ranges::equal(*first.dims, *second.dims, [](const Dim& a, const Dim& b) {
    return a.dynamic() || b.dynamic() || a.size == b.size;
  });
}

std::size_t find_input(const Signature& signature, std::string_view name) {
  if (const auto index = index_of(signature.inputs, name)) return *index;
  fail("the model has no input {}; {}", quote(name), suggest(name, names_of(signature.inputs)));
}

void check_input(const TensorSpec& spec, DataType type, const Shape& shape) {
  const auto fits = [](const Dim& dim, std::int64_t size) { return dim.dynamic() || dim.size == size; };
  if (type != spec.type) {
    fail("input {} has datatype {}, but the model takes {}", quote(spec.name), name_of(type), describe(spec));
  }
  if (spec.dims && !std::ranges::equal(*spec.dims, shape, fits)) {
    fail("input {} has shape {}, but the model takes {}", quote(spec.name), format_shape(shape),
         describe(spec));
  }
}

void check_given(const TensorSpec& spec, bool given) {
  if (!given && !spec.optional) {
    fail("input {} is missing; the model needs it as {}", quote(spec.name), describe(spec));
  }
}

std::optional<std::string> find_size_conflict(const Signature& signature, std::span<const Tensor> inputs) {
  struct Use {
    const TensorSpec* input;
    std::string_view symbol;
    std::int64_t size;
  };
  boost::container::small_vector<Use, 8> first_uses;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& input = signature.inputs[i];
    if (!inputs[i].present() || !input.dims) continue;
    for (std::size_t axis = 0; axis < input.dims->size(); ++axis) {
      const std::string& symbol = (*input.dims)[axis].symbol;
      if (!(*input.dims)[axis].is_named()) continue;
      const std::int64_t size = inputs[i].shape()[axis];
      const auto first = std::ranges::find_if(first_uses, [&](const Use& use) {
        return use.symbol == symbol && use.input->symbol_scope == input.symbol_scope;
      });
      if (first == first_uses.end()) {
        first_uses.push_back({&input, symbol, size});
      } else if (first->size != size) {
        return fmt::format("input {} has shape {}, but its dimension {} should be {}, as in input {}",
                           quote(input.name), format_shape(inputs[i].shape()), quote(symbol), first->size,
                           quote(first->input->name));
      }
    }
  }
  return std::nullopt;
}

std::vector<NamedTensor> name_outputs(const Signature& signature, const std::vector<Tensor>& outputs) {
  std::vector<NamedTensor> named;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::ranges::move(flatten({signature.outputs[i].name, outputs[i]}), std::back_inserter(named));
  }
  return named;
}

void place_input(const Signature& signature, std::string_view name, Tensor tensor, std::span<Tensor> inputs) {
  const std::size_t index = find_input(signature, name);
  if (inputs[index].present()) fail("input {} is given twice", quote(name));
  check_input(signature.inputs[index], tensor.type(), tensor.shape());
  inputs[index] = std::move(tensor);
}

void check_all_given(const Signature& signature, std::span<const Tensor> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) check_given(signature.inputs[i], inputs[i].present());
}

std::vector<Tensor> arrange_inputs(const Signature& signature, const std::vector<NamedTensor>& tensors) {
  std::vector<Tensor> inputs(signature.inputs.size());
  for (const auto& [name, tensor] : tensors) place_input(signature, name, tensor, inputs);
  check_all_given(signature, inputs);
  return inputs;
}

}  // namespace sluice
