#pragma once

#include "base/json.h"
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

}  // namespace sluice
