#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace sluice {

struct Dim {
  static constexpr std::int64_t kDynamic = -1;

  std::int64_t size = kDynamic;
  std::string symbol;  // dynamic dimensions with one symbol have one size

  bool dynamic() const { return size < 0; }
  bool is_named() const;  // exporters also use symbols to say no more than "any size"
};

struct TensorSpec {
  std::string name;
  DataType type = DataType::kFloat32;
  std::optional<std::vector<Dim>> dims;  // absent for an unknown rank; empty for a scalar
  bool optional = false;                 // an input with a default
  std::size_t symbol_scope = 0;          // symbols of separate models are unrelated
  bool trusted = false;  // kernels may index with its integers unchecked, so never make them up at random
};

// What a stage or a whole pipeline takes and gives. Tensors travel in this order.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

TensorSpec fixed_spec(std::string name, DataType type, const Shape& shape);

// A numeric tensor to try a model with. Integers are 1, which is a valid index whether the model counts from
// 0 or from 1, and floats are 0. Dynamic dimensions are 1.
Tensor example_of(const TensorSpec& spec);

// The name for an output that has none of its own.
std::string output_name(std::size_t index);

std::string describe(const TensorSpec& spec);  // "FP32 [batch, 3, ?]"

// Whether some tensor could satisfy both.
bool compatible(const TensorSpec& first, const TensorSpec& second);

// The position of the input called `name`. Throws if there is none, and suggests the nearest.
std::size_t find_input(const Signature& signature, std::string_view name);

// Throws, naming the input, unless a tensor of this type and shape satisfies it.
void check_input(const TensorSpec& spec, DataType type, const Shape& shape);

// Throws, naming the input, if it is required and not given.
void check_given(const TensorSpec& spec, bool given);

// Puts named tensors in the signature's order. Throws if one is unknown, unfit or missing.
std::vector<Tensor> arrange_inputs(const Signature& signature, const std::vector<NamedTensor>& tensors);

// The two steps of arrange_inputs, for inputs that come in another container.
void place_input(const Signature& signature, std::string_view name, Tensor tensor, std::span<Tensor> inputs);
void check_all_given(const Signature& signature, std::span<const Tensor> inputs);

// The outputs as plain tensors with names: see `flatten`.
std::vector<NamedTensor> name_outputs(const Signature& signature, const std::vector<Tensor>& outputs);

// Describes two checked inputs that give one symbol two sizes. Exporters reuse symbols carelessly, so this is
// no reason to refuse a request, but it is the likely cause if the request fails.
std::optional<std::string> find_size_conflict(const Signature& signature, std::span<const Tensor> inputs);

}  // namespace sluice
