#pragma once

#include "formats/onnx/model.h"
#include "pipeline/language.h"
#include "pipeline/state.h"

// What a decoder's graph says of its cache, whichever exporter wrote it.
namespace sluice {

struct OnnxDecoder {
  ModelPtr model;  // it projects only the last position
  StateNames cache;
  Language::Attention attention{};
  bool batches = true;
};

// Throws, naming the input or the operator, unless Sluice can drive it.
OnnxDecoder read_decoder(OnnxModel model);

// Some exporters leave the size of a cache's heads open, though only one size runs.
void fix_head_sizes(onnx::GraphProto& graph);

}  // namespace sluice
