#include "server/metadata.h"

#include "core/json.h"

namespace sluice {
namespace {

constexpr std::string_view kPlatform = "sluice";

// Clients take every listed input for a required one, so those with defaults are accepted but not listed.
template <typename Describe>
Json list(const std::vector<TensorSpec>& specs, bool inputs, const Describe& describe) {
  Json listed = Json::array();
  for (TensorSpec spec : specs) {
    if (spec.type == DataType::kOpaque || (inputs && spec.optional)) continue;
    if (!spec.dims) spec.dims.emplace(1);  // the protocol cannot say "any rank"
    spec.optional = false;
    listed.push_back(describe(spec));
  }
  return listed;
}

Json as_metadata(const TensorSpec& spec) {
  return to_json(spec);
}

Json as_config(const TensorSpec& spec) {
  const std::string_view type = spec.type == DataType::kBytes ? "STRING" : name_of(spec.type);
  return {
      {"name", spec.name}, {"data_type", fmt::format("TYPE_{}", type)}, {"dims", to_json(spec).at("shape")}};
}

}  // namespace

std::string server_metadata() {
  return dump({{"name", "sluice"},
               {"version", SLUICE_VERSION},
               {"extensions", {"binary_tensor_data", "classification", "model_configuration"}}});
}

std::string model_metadata(const ServedModel& model) {
  return dump({{"name", model.name},
               {"versions", Json::array({kModelVersion})},
               {"platform", kPlatform},
               {"inputs", list(model.signature.inputs, true, as_metadata)},
               {"outputs", list(model.signature.outputs, false, as_metadata)}});
}

std::string model_config(const ServedModel& model) {
  return dump({{"name", model.name},
               {"platform", kPlatform},
               {"backend", kPlatform},
               {"max_batch_size", 0},
               {"input", list(model.signature.inputs, true, as_config)},
               {"output", list(model.signature.outputs, false, as_config)}});
}

}  // namespace sluice
