#include "pipeline/independent_rows.h"

#include "base/text.h"

namespace sluice {
namespace {

void require_row_axis(const std::vector<TensorSpec>& specs, std::string_view kind) {
  for (const TensorSpec& spec : specs) {
    if (spec.optional || (spec.dims && !spec.dims->empty() && spec.dims->front().dynamic())) continue;
    fail("{} {} is {}, without a dynamic first dimension", kind, quote(spec.name), describe(spec));
  }
}

SymbolicTensor with_rows(Extents shape) {
  if (shape.empty()) shape.resize(1);
  shape.front() = Extent::rows();
  return {std::move(shape)};
}

void require_rows_first(const SymbolicTensor& tensor, const std::string& name) {
  if (!tensor.mixed.empty()) fail("{}", tensor.mixed);
  if (!tensor.shape || tensor.shape->empty() || tensor.shape->front() != Extent::rows())
    fail("{} does not have one row for each row of the inputs", name);
}

std::vector<SymbolicTensor> follow_stage(const Stage& stage,
                                         const std::vector<std::optional<SymbolicTensor>>& inputs,
                                         Symbols& symbols) {
  const Signature& signature = stage.model->signature();
  if (!stage.rows_independent) {
    auto outputs =
        can_read(*stage.model) ? stage.model->contents().follow_rows(inputs, symbols) : std::nullopt;
    if (outputs) return std::move(*outputs);
    fail("the graph of stage {} cannot be seen from here", quote(stage.name));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const auto& input = inputs[i]; input && !input->is_uniform())
      require_rows_first(
          *input, fmt::format("input {} of stage {}", quote(signature.inputs[i].name), quote(stage.name)));
  }
  std::vector<SymbolicTensor> outputs;
  for (const TensorSpec& output : signature.outputs) {
    Extents shape(output.dims ? output.dims->size() : 2);  // declared sizes may be stale
    std::ranges::generate(shape, [&] { return symbols.unknown(); });
    outputs.push_back(with_rows(std::move(shape)));
  }
  return outputs;
}

void follow_pipeline(const Pipeline& pipeline, const Signature& signature) {
  Symbols symbols;
  std::map<Port, SymbolicTensor> known;
  for (std::size_t i = 0; i < pipeline.signature.inputs.size(); ++i)
    known[{.index = i}] = with_rows(symbolic_shape(signature.inputs[i], symbols));
  for (std::size_t index = 0; index < pipeline.stages.size(); ++index) {
    const Stage& stage = pipeline.stages[index];
    std::vector<std::optional<SymbolicTensor>> inputs(stage.model->signature().inputs.size());
    for (const Binding& binding : stage.bindings) inputs[binding.input] = known.at(binding.source);
    std::vector<SymbolicTensor> outputs = follow_stage(stage, inputs, symbols);
    for (std::size_t i = 0; i < outputs.size(); ++i) known[{index, i}] = std::move(outputs[i]);
  }
  for (std::size_t i = 0; i < pipeline.outputs.size(); ++i)
    require_rows_first(known.at(pipeline.outputs[i]), "output " + quote(pipeline.signature.outputs[i].name));
}

Signature require_independent_rows(const Pipeline& pipeline) {
  require_row_axis(pipeline.signature.inputs, "input");
  require_row_axis(pipeline.signature.outputs, "output");
  if (std::ranges::any_of(pipeline.signature.inputs, &TensorSpec::optional))
    fail("it has inputs with defaults, which have no rows");
  Signature signature = pipeline.signature;
  try {
    follow_pipeline(pipeline, signature);
    return signature;
  } catch (const Error&) {  // stages that were cut from one model share the names of their dimensions
    for (TensorSpec& input : signature.inputs) input.symbol_scope = 0;
  }
  try {
    if (!pipeline.rows_independent) follow_pipeline(pipeline, signature);
    return signature;
  } catch (const Error& error) {
    fail("{}; if no row can affect another, say `rows_independent: true`", error.what());
  }
}

}  // namespace

Extents symbolic_shape(const TensorSpec& input, Symbols& symbols) {
  Extents shape;
  for (const Dim& dim : input.dims.value_or(std::vector<Dim>())) {
    if (!dim.dynamic()) {
      shape.emplace_back(dim.size);
    } else {
      shape.push_back(!dim.is_named() ? symbols.unknown()
                                      : symbols.named(fmt::format("{} {}", input.symbol_scope, dim.symbol)));
    }
  }
  return shape;
}

RowProof prove_independent_rows(const Pipeline& pipeline) {
  try {
    return {"", require_independent_rows(pipeline)};
  } catch (const Error& error) {
    return {error.what()};
  }
}

}  // namespace sluice
