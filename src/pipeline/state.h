#pragma once

#include <set>

#include "pipeline/pipeline.h"

// A pipeline's signature has its states as plain inputs and outputs, so that measuring, cutting and checking
// need not know them. Only files and clients see it without them.
namespace sluice {

// Each input, with the output that it is in the sequence's next request.
using StateNames = std::map<std::string, std::string>;

// Makes states of a pipeline's own inputs and outputs. An output may be named by its index. Those in
// `also_read` stay outputs as well.
void add_states(Pipeline& pipeline, const StateNames& names, const std::set<std::string>& also_read = {});

// Throws unless the one can be the other's state.
void require_fit_for_state(const TensorSpec& input, const TensorSpec& output);

// By the names of the pipeline's signature.
StateNames state_names_of(const Pipeline& pipeline);

// By the names of that stage's model.
StateNames state_names_of(const Pipeline& pipeline, std::size_t stage);

// The position among its stage's bindings. Throws unless that stage alone reads the state and writes it.
std::size_t binding_of(const Pipeline& pipeline, const Pipeline::State& state);

bool is_state(const Pipeline& pipeline, Port source);
bool is_state_output(const Pipeline& pipeline, std::size_t output);

// What clients send and receive.
Signature without_states(const Pipeline& pipeline);

}  // namespace sluice
