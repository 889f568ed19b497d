#pragma once

#include "decoder/stage.h"

namespace sluice {

// How a DecoderStage's tensors meet those of its model.
struct DecoderWiring {
  std::vector<DecoderStage::Role> inputs;
  std::vector<DecoderStage::Role> outputs;
  std::vector<DataType> input_types;
  bool rows_start_at_zero = false;
  std::int64_t context = 0;
};

std::unique_ptr<Executor> make_decoder_executor(std::unique_ptr<Executor> model, DecoderWiring wiring,
                                                KvCache cache);

}  // namespace sluice
