#pragma once

#include "base/json.h"
#include "base/json_value.h"
#include "tensor/signature.h"

namespace sluice {

// {name, datatype, shape}, with -1 for a dynamic dimension and a null shape for an unknown rank.
inline Json to_json(const TensorSpec& spec) {
  Json json{{"name", spec.name}, {"datatype", name_of(spec.type)}, {"shape", nullptr}};
  if (spec.dims) {
    json["shape"] = Json::array();
    for (const Dim& dim : *spec.dims) json["shape"].push_back(dim.size);
  }
  if (spec.optional) json["optional"] = true;
  return json;
}

inline Json to_json(const Signature& signature) {
  Json json{{"inputs", Json::array()}, {"outputs", Json::array()}};
  for (const TensorSpec& spec : signature.inputs) json["inputs"].push_back(to_json(spec));
  for (const TensorSpec& spec : signature.outputs) json["outputs"].push_back(to_json(spec));
  return json;
}

inline std::vector<TensorSpec> specs_from(const JsonValue& list) {
  std::vector<TensorSpec> specs;
  for (const JsonValue& item : list.items()) {
    TensorSpec& spec = specs.emplace_back(
        item.at("name").text(), parse_data_type(item.at("datatype").text()).value_or(DataType::kOpaque));
    if (const auto optional = item.find("optional")) spec.optional = optional->as_bool();
    const auto shape = item.find("shape");
    if (!shape) continue;
    spec.dims.emplace();
    for (const JsonValue& size : shape->items())
      spec.dims->push_back({std::max(size.as_int(), Dim::kDynamic)});
  }
  return specs;
}

inline Signature signature_from(const JsonValue& json) {
  return {specs_from(json.at("inputs")), specs_from(json.at("outputs"))};
}

}  // namespace sluice
