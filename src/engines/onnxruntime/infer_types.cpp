#include "engines/onnxruntime/infer_types.h"

#include "base/text.h"
#include "engines/onnxruntime/executor.h"
#include "engines/onnxruntime/pieces.h"
#include "engines/onnxruntime/session.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/rows/follow.h"
#include "formats/onnx/stage.h"
#include "formats/onnx/types.h"
#include "pipeline/independent_rows.h"
#include "pipeline/pass_through.h"

namespace sluice {
namespace {

void copy_type(const Ort::ConstTypeInfo& from, onnx::TypeProto& to) {
  switch (from.GetONNXType()) {
    case ONNX_TYPE_TENSOR: {
      const auto tensor = from.GetTensorTypeAndShapeInfo();
      to.mutable_tensor_type()->set_elem_type(tensor.GetElementType());
      if (!tensor.HasShape()) return;
      onnx::TensorShapeProto& shape = *to.mutable_tensor_type()->mutable_shape();
      const std::vector<std::int64_t> sizes = tensor.GetShape();
      const std::vector<const char*> symbols = tensor.GetSymbolicDimensions();
      for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
        auto& dim = *shape.add_dim();
        if (sizes[axis] >= 0) {
          dim.set_dim_value(sizes[axis]);
        } else if (*symbols[axis] != '\0') {
          dim.set_dim_param(symbols[axis]);
        }
      }
      return;
    }
    case ONNX_TYPE_SEQUENCE:
      copy_type(from.GetSequenceTypeInfo().GetSequenceElementType().GetConst(),
                *to.mutable_sequence_type()->mutable_elem_type());
      return;
    case ONNX_TYPE_OPTIONAL:
      copy_type(from.GetOptionalTypeInfo().GetOptionalElementType().GetConst(),
                *to.mutable_optional_type()->mutable_elem_type());
      return;
    case ONNX_TYPE_MAP:
      to.mutable_map_type()->set_key_type(from.GetMapTypeInfo().GetMapKeyType());
      copy_type(from.GetMapTypeInfo().GetMapValueType().GetConst(),
                *to.mutable_map_type()->mutable_value_type());
      return;
    default: fail("it is neither a dense tensor, a sequence, a map nor an optional");
  }
}

// The rank stays: Loop and Scan do not run without their bodies' ranks.
void forget_sizes(onnx::TypeProto& type) {
  if (type.tensor_type().has_shape()) {
    for (auto& dim : *type.mutable_tensor_type()->mutable_shape()->mutable_dim()) dim.Clear();
  }
  if (type.has_sequence_type()) forget_sizes(*type.mutable_sequence_type()->mutable_elem_type());
  if (type.has_optional_type()) forget_sizes(*type.mutable_optional_type()->mutable_elem_type());
}

void forget_declarations(onnx::GraphProto& main) {
  for_each_graph(main, [&](onnx::GraphProto& graph) {
    graph.clear_value_info();
    if (&graph == &main) return;
    for (onnx::ValueInfoProto& input : *graph.mutable_input()) forget_sizes(*input.mutable_type());
    for (onnx::ValueInfoProto& output : *graph.mutable_output()) forget_sizes(*output.mutable_type());
  });
  main.clear_output();
}

// ONNX Runtime loses fixed sizes at a Reshape whose shape is worked out as the model runs.
void restore_fixed_sizes(const onnx::ModelProto& model, TypesByName& types) {
  Symbols symbols;
  SymbolicTensors known;
  for (TensorSpec& input : signature_of(model).inputs) {
    known[input.name] = {};
    if (!input.dims) continue;
    for (Dim& dim : *input.dims) dim.symbol.clear();  // nothing enforces them
    known[input.name].shape = symbolic_shape(input, symbols);
  }
  known = follow_rows(model, std::move(known), symbols);
  for (auto& [name, type] : types) {
    const std::optional<Extents>& shape = known[name].shape;
    if (!shape || !type.has_tensor_type()) continue;
    const bool had_rank = type.tensor_type().has_shape();
    auto& dims = *type.mutable_tensor_type()->mutable_shape()->mutable_dim();
    while (!had_rank && dims.size() < std::ssize(*shape)) dims.Add();
    for (int axis = 0; axis < dims.size() && dims.size() == std::ssize(*shape); ++axis) {
      const std::int64_t size = (*shape)[axis].constant().value_or(-1);
      if (size >= 0 && !dims[axis].has_dim_value()) dims[axis].set_dim_value(size);
    }
  }
}

void drop_contradictions(onnx::TypeProto& type, const Tensor& found) {
  if (!type.tensor_type().has_shape() || found.type() == DataType::kOpaque) return;
  auto& dims = *type.mutable_tensor_type()->mutable_shape()->mutable_dim();
  if (std::cmp_not_equal(dims.size(), found.shape().size())) {
    type.mutable_tensor_type()->clear_shape();
    return;
  }
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].has_dim_value() && dims[axis].dim_value() != found.shape()[axis]) dims[axis].Clear();
  }
}

// Its large weights become inputs, which have the same types.
OnnxModel without_weights(OnnxModel model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  erase_from(*graph.mutable_initializer(), [&](const onnx::TensorProto& weight) {
    if (!external_range(weight)) return false;
    erase_from(*graph.mutable_input(), [&](const auto& input) { return input.name() == weight.name(); });
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(weight.name());
    onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(weight.data_type());
    for (const std::int64_t size : weight.dims()) type.mutable_shape()->add_dim()->set_dim_value(size);
    return true;
  });
  return model;
}

std::vector<Tensor> run_in_pieces(OnnxModel probe, const TypesByName& types,
                                  const std::vector<NamedTensor>& sample, std::uint64_t piece_bytes) {
  for (onnx::ValueInfoProto& output : *probe.proto.mutable_graph()->mutable_output()) {
    *output.mutable_type() = types.at(std::string(output.name()));
    if (output.type().has_tensor_type()) output.mutable_type()->mutable_tensor_type()->clear_shape();
  }
  remove_dead_nodes(*probe.proto.mutable_graph());
  const Pipeline pieces = divide_by_weights(probe, piece_bytes);
  return pass_through(pieces, arrange_inputs(pieces.signature, sample),
                      [&](std::size_t index, const std::vector<Tensor>& inputs) {
                        const Model& piece = *pieces.stages[index].model;
                        std::vector<Tensor> outputs(piece.signature().outputs.size());
                        OnnxExecutor(std::make_shared<OnnxSession>(open_session(
                                         piece.as<OnnxStage>().model(), analysis_options(ORT_DISABLE_ALL))),
                                     names_of(piece.signature().inputs), names_of(piece.signature().outputs))
                            .run(inputs, outputs, {});
                        return outputs;
                      });
}

}  // namespace

TypesByName infer_certain_types(const OnnxModel& model, const std::vector<std::string>& tensors) {
  TypesByName types = infer_types(model, tensors, nullptr, 1);
  for (auto& [name, type] : types) forget_sizes(type);
  restore_fixed_sizes(model.proto, types);
  return types;
}

TypesByName infer_types(const OnnxModel& model, const std::vector<std::string>& tensors,
                        const std::vector<NamedTensor>* sample, std::uint64_t piece_bytes) {
  TypesByName types;
  for (const std::string& name : tensors) types[name];
  if (types.empty()) return types;

  OnnxModel probe = model;
  forget_declarations(*probe.proto.mutable_graph());
  for (const auto& [name, type] : types) probe.proto.mutable_graph()->add_output()->set_name(name);
  const auto opened = std::make_shared<OnnxSession>(
      open_session(piece_bytes > 0 ? without_weights(probe) : probe, analysis_options(ORT_DISABLE_ALL)));
  const std::vector<std::string> names = opened->session.GetOutputNames();
  for (std::size_t i = 0; i < names.size(); ++i) {
    with_context("tensor " + quote(names[i]),
                 [&] { copy_type(opened->session.GetOutputTypeInfo(i).GetConst(), types[names[i]]); });
  }
  if (sample == nullptr) return types;
  restore_fixed_sizes(model.proto, types);

  std::vector<Tensor> found(names.size());
  if (piece_bytes > 0) {
    found = run_in_pieces(std::move(probe), types, *sample, piece_bytes);
  } else {
    const Signature signature = signature_of(probe.proto);
    OnnxExecutor(opened, names_of(signature.inputs), names)
        .run(arrange_inputs(signature, *sample), found, {});
  }
  for (std::size_t i = 0; i < names.size(); ++i) drop_contradictions(types[names[i]], found[i]);
  return types;
}

}  // namespace sluice
