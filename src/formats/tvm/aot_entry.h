#pragma once

#include "formats/tvm/mlf_metadata.h"

// The C code that makes one kernel of an AOT model. Some operators write only part of a tensor, so that code
// first clears the memory in which an earlier request's data could lie.
namespace sluice::tvm {

// Defines kAotEntry.
std::string aot_entry_source(const std::string& name, const AotInterface& interface, bool has_c_interface);

// If one of the model's sources has its static workspace, this is that source with a function that clears it.
std::optional<std::string> with_workspace_cleaner(std::string_view source);

}  // namespace sluice::tvm
