#include "triton/tensors.h"

#include <ranges>

#include "base/text.h"

namespace sluice::triton {
namespace {

using Stated = google::protobuf::RepeatedPtrField<TensorConfig>;

constexpr int kBatchOfACompletedConfig = 4;

// Triton has no tensors without a dimension, so it gives those one of 1.
void complete(Stated& stated, const std::vector<TensorSpec>& specs, int max_batch) {
  const std::size_t batch_axes = max_batch > 0 ? 1 : 0;
  const bool adds_all = stated.empty();
  for (const TensorSpec& spec : specs) {
    auto tensor = std::ranges::find(stated, spec.name, [](const TensorConfig& each) { return each.name(); });
    const bool is_scalar = spec.dims && spec.dims->size() == batch_axes;
    if (tensor == stated.end() && adds_all && !spec.optional) {
      TensorConfig& added = *stated.Add();
      added.set_name(spec.name);
      if (is_scalar) added.add_dims(1);
      tensor = std::prev(stated.end());
    }
    if (tensor != stated.end() && is_scalar && tensor->dims_size() == 1 && tensor->dims(0) == 1)
      tensor->mutable_reshape();
  }
}

// True if every dynamic dimension is stated so.
bool check_stated(const TensorConfig* stated, const TensorSpec& spec, int max_batch) {
  if (stated == nullptr) return true;
  if (const std::string type = Type_Name(stated->data_type());
      stated->data_type() != TYPE_INVALID &&
      type != fmt::format("TYPE_{}", spec.type == DataType::kBytes ? "STRING" : name_of(spec.type)))
    fail("its tensor {} is stated as {}, but the model has {}", quote(spec.name), type, describe(spec));
  if (stated->dims().empty()) return true;
  const std::vector<std::int64_t> shape = with_batch(stated->dims(), max_batch);
  if (const TensorSpec wanted = fixed_spec("", spec.type, {shape.begin(), shape.end()});
      !compatible(spec, wanted))
    fail("its tensor {} is stated as {}, but the model has {}", quote(spec.name), describe(wanted),
         describe(spec));
  return spec.dims && std::ranges::equal(*spec.dims, shape, [](const Dim& dim, std::int64_t size) {
           return !dim.dynamic() || size < 0;
         });
}

}  // namespace

std::vector<std::int64_t> with_batch(const google::protobuf::RepeatedField<std::int64_t>& dims,
                                     int max_batch) {
  std::vector<std::int64_t> shape(max_batch > 0 ? 1 : 0, Dim::kDynamic);
  shape.insert(shape.end(), dims.begin(), dims.end());
  return shape;
}

const TensorConfig* config_of(const Stated& tensors, const std::string& name) {
  const auto found =
      std::ranges::find_if(tensors, [&](const TensorConfig& each) { return each.name() == name; });
  return found != tensors.end() ? &*found : nullptr;
}

// A tensor that is stated with all of its model's dimensions shows that the first is no batch axis.
Config completed(Config config, const Signature& model) {
  const auto can_batch = [](const std::vector<TensorSpec>& specs, const Stated& stated) {
    return std::ranges::all_of(specs, [&](const TensorSpec& spec) {
      if (spec.optional) return true;
      if (!spec.dims || spec.dims->empty() || !spec.dims->front().dynamic()) return false;
      const TensorConfig* tensor = config_of(stated, spec.name);
      return tensor == nullptr ||
             std::cmp_not_equal(tensor->has_reshape() ? tensor->reshape().shape_size() : tensor->dims_size(),
                                spec.dims->size());
    });
  };
  if (config.max_batch_size() == 0 && (config.input().empty() || config.output().empty()) &&
      can_batch(model.inputs, config.input()) && can_batch(model.outputs, config.output()))
    config.set_max_batch_size(kBatchOfACompletedConfig);
  complete(*config.mutable_input(), model.inputs, config.max_batch_size());
  complete(*config.mutable_output(), model.outputs, config.max_batch_size());
  return config;
}

void check_stated_tensors(const Config& config, const Signature& served, std::vector<std::string>& dropped) {
  for (const TensorSpec& input : served.inputs) {
    if (!check_stated(config_of(config.input(), input.name), input, config.max_batch_size()))
      dropped.push_back(
          fmt::format("the dims of input {}, so any {} is taken", quote(input.name), describe(input)));
  }
  for (const TensorSpec& output : served.outputs)
    check_stated(config_of(config.output(), output.name), output, config.max_batch_size());
}

}  // namespace sluice::triton
